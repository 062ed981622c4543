#pragma once

#include <nanobind/nanobind.h>

namespace transom {

// Adds most kernels.
void bind_kernels(nanobind::module_& module);

// Adds colour conversions, histograms and tables.
void bind_pixels(nanobind::module_& module);

// Adds the kernels for edges, corners, descriptors and tracking.
void bind_features(nanobind::module_& module);

// Adds the Fourier transform and the steps of a recurrence.
void bind_sequences(nanobind::module_& module);

}  // namespace transom
