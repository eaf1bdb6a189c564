#include "cpu/conv/strategies.h"

namespace jaxops {
namespace {

using cpu::conv::Pass;

void run(Device device, Pass pass, const Conv& call) {
  const cpu::conv::Mask mask(call);
  for (const cpu::conv::Strategy& strategy : cpu::conv::kStrategies) {
    if (strategy.run(device, pass, call, mask)) return cpu::log_strategy(strategy.name);
  }
}

}  // namespace

void launch(Device device, const ConvForward& call) { run(device, Pass::kForward, call); }

void launch(Device device, const ConvInputGradient& call) {
  run(device, Pass::kInputGradient, call);
}

void launch(Device device, const ConvKernelGradient& call) {
  run(device, Pass::kKernelGradient, call);
}

}  // namespace jaxops
