// Cuts the three passes over listed pixels into tasks.
//
// A task is a *band*, which is a range of pixels, under a *slab*, which is a part of the kernel. A
// thread takes the bands of one slab in turn, so that the slab stays in its cache.
#pragma once

#include "cpu/conv/pixels.h"

namespace jaxops::cpu::conv {

// Some whole groups, or some of the channels of one.
struct Slab {
  Range in, out;  // channels
  Range taps;     // only the kernel's gradient splits these

  bool operator==(const Slab&) const = default;
};

// Cuts the kernel into slabs of at most so many groups, taps, and channels of each group.
std::vector<Slab> slabs_of(const ConvShape& s, int64_t groups, int64_t taps, int64_t in,
                           int64_t out);

template <class A>
struct Band {
  Slab slab;
  std::span<const Pixel> pixels;  // in order, and not empty
  View<A> x, y;                   // the slab's channels
};

// One thread's arithmetic, and what makes it.
template <class A>
using Work = std::function<void(const Band<A>&)>;
template <class A>
using MakeWork = std::function<Work<A>()>;

// The work sets the listed pixels of `y`, whose windows `x` holds.
template <class A>
void sweep_forward(Device device, const Conv& call, const Mask& mask, std::span<const Slab> slabs,
                   const MakeWork<A>& make);

// The pixels include all that touch `x`, and a task leaves the rest of their windows to others. The
// work adds to zeros, unless it `overwrites` every input.
template <class A>
void sweep_input_gradient(Device device, const Conv& call, const Mask& mask,
                          std::span<const Slab> slabs, bool overwrites, const MakeWork<A>& make);

// The work adds to a slab of the kernel's gradient, once for each `tile` pixels. Its rows are those
// of the slab's taps and of one group's input channels, and are `step` apart.
template <class A>
using SumWork = std::function<void(const Band<A>&, A* sums, int64_t step)>;
template <class A>
void sweep_kernel_gradient(Device device, const Conv& call, const Mask& mask,
                           std::span<const Slab> slabs, int64_t tile,
                           const std::function<SumWork<A>()>& make);

}  // namespace jaxops::cpu::conv
