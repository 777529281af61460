#pragma once

// Chooses Highway's targets. Include this before any Highway header.

#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_BROKEN_EMU128 1  // The portable target is then HWY_SCALAR under every compiler.
#define HWY_BASELINE_TARGETS HWY_SCALAR
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_SCALAR))

#include <hwy/detect_targets.h>
