// Chooses among the rows of a table of strategies, and makes what was chosen.
#pragma once

#include <stdexcept>
#include <string>

#include "cpu/runtime.h"
#include "cpu/windows/separable/strategy.h"

namespace jaxops::cpu {

// A pass of an operation. `make` exists only for what is compiled.
template <const Strategy& S, template <class, class, class> class P>
struct Row {
  static constexpr const Strategy* kStrategy = &S;

  template <class Op, class From, class To>
    requires Compiled<S, Op, From, To>
  static Pass* make(int, const Op& op, From, To) {
    return new P<Op, From, To>(op);
  }
};

// A pass of an arithmetic on bytes.
template <const Strategy& S, template <class> class P>
struct ByteRow {
  static constexpr const Strategy* kStrategy = &S;

  template <class Arithmetic, class Made = P<Arithmetic>>
  static Pass* make(int, const Axis& axis, Arithmetic arithmetic) {
    return new Made(axis, arithmetic);
  }
};

// A function that runs a whole call and returns true, if the call suits it.
template <const Strategy& S, auto& kTry>
struct Whole {
  static constexpr const Strategy* kStrategy = &S;
  static constexpr auto& take = kTry;
};

template <class... Rows>
struct Table {
  // Offers a call to each `Whole` that takes these arguments.
  static bool take(const auto&... call) { return (offer<Rows>(call...) || ...); }

  static auto choose(const Situation& s) {
    std::pair<Estimate, const Strategy*> best;
    for (const Strategy* strategy : {Rows::kStrategy...}) {
      const Estimate e = strategy->serves(s.traits) ? strategy->estimate(s) : Estimate{};
      if (e.cycles < best.first.cycles) best = {e, strategy};
    }
    return best;
  }

  static Pass* make(const Strategy* strategy, int lines, const auto&... operation) {
    Pass* pass = nullptr;
    ((strategy == Rows::kStrategy && (pass = make_if_compiled<Rows>(lines, operation...))) || ...);
    if (!pass) throw std::logic_error(strategy->name + std::string(" was chosen but not compiled"));
    log_strategy(strategy->name);
    return pass;
  }

 private:
  template <class R>
  static bool offer(const auto&... call) {
    if constexpr (requires { R::take(call...); }) {
      if (R::take(call...)) return log_strategy(R::kStrategy->name), true;
    }
    return false;
  }

  template <class R>
  static Pass* make_if_compiled(const auto&... arguments) {
    if constexpr (requires { R::make(arguments...); }) return R::make(arguments...);
    return nullptr;
  }
};

}  // namespace jaxops::cpu
