"""The examples in the docstrings and the pages run, and the pages agree with the code."""

import doctest
import inspect
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops

ROOT = Path(__file__).parents[2]
FUNCTIONS = [name for name in jaxops.__all__ if inspect.isfunction(getattr(jaxops, name))]


@pytest.fixture(autouse=True)
def settings_for_examples():
    """Promotion is as users have it, and JAX adds no note about its frames to an error."""
    filtering = jax.config.jax_traceback_filtering
    jax.config.update("jax_traceback_filtering", "off")
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield
    jax.config.update("jax_traceback_filtering", filtering)


def blocks(page, language):
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def assert_passes(test):
    failed, attempted = doctest.DocTestRunner(verbose=False).run(test)
    assert attempted, f"{test.name} has no example"
    assert not failed


@pytest.mark.parametrize("name", jaxops.__all__)
def test_each_public_name_has_examples_that_pass(name):
    scope = {"jax": jax, "jnp": jnp, "np": np, "jaxops": jaxops}
    own, *members = doctest.DocTestFinder(exclude_empty=False).find(
        getattr(jaxops, name), name, globs=scope
    )
    assert f"jaxops.{name}(" in "".join(example.source for example in own.examples)
    for test in [own, *(member for member in members if member.examples)]:
        assert_passes(test)


def test_the_examples_of_the_api_page_print_what_it_shows():
    text = "\n".join(blocks("docs/api.md", "pycon"))
    assert_passes(doctest.DocTestParser().get_doctest(text, {}, "api.md", None, 0))


def test_the_examples_of_the_readme_run():
    program = "\n".join(blocks("README.md", "python"))
    assert "jaxops." in program
    exec(compile(program, "README.md", "exec"), {})


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_api_page_gives_the_real_signature(name):
    parameters = inspect.signature(getattr(jaxops, name)).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    listed = " ".join(["", *"".join(blocks("docs/api.md", "text")).split()])
    assert f" {name}{bare}".replace("'", '"') in listed
