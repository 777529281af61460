#pragma once

#include "backend/cuda/kernels/products.h"
#include "backend/cuda/kernels/step.h"

namespace quire::cuda {

/// A step's visits to experts. Visit `row * chosen + rank` is a row's to the expert of that rank.
struct Visits {
  int chosen = 0;
  int* experts = nullptr;  ///< [visits], as is the next.
  float* weights = nullptr;
  int* order = nullptr;  ///< The visits, with those of each job together.
  ExpertJob* jobs = nullptr;
};

/// As Routing.
struct Router {
  Rows scores;
  bool sigmoid = false;
  bool normalized = false;
  const float* bias = nullptr;
  const float* scales = nullptr;
  int groups = 1;
  int chosen_groups = 1;
  Visits visits;
};

/// Chooses each row's experts, and makes each visit a job of its own.
void launch_route(Stream stream, const Router& router);

/// Remakes the jobs, so that an expert has as few as can be. Those that are left over get a count of 0.
struct Grouping {
  Visits visits;
  int visit_count = 0;
  int experts = 0;
  int job_visits = 0;  ///< The most.
  int job_count = 0;   ///< Enough for any routing.
};

void launch_group_visits(Stream stream, const Grouping& grouping);

/// Gives each visit a row of `out`: its row of `in`, with the columns in its expert's order.
struct Reordering {
  Visits visits;
  const float* const* orders = nullptr;  ///< [experts][columns], as Gather has them.
  Rows in;                               ///< Has a row for each visit, or for each row of the step.
  Rows out;
};

void launch_reorder_columns(Stream stream, const Reordering& reordering);

/// Copies each row of `rows` to the row of `results` that `visits` gives for it.
struct Scattering {
  const int* visits = nullptr;
  Rows rows;
  Rows results;
};

void launch_scatter_results(Stream stream, const Scattering& scattering);

struct PlaceEdit {
  ExpertPlace* entry = nullptr;
  ExpertPlace place = kAbsent;
};

void launch_set_place(Stream stream, const PlaceEdit& edit);

/// out (+)= the weighted results of each row's visits, best first.
struct ExpertSum {
  Visits visits;
  Rows results;
  Rows out;
  bool accumulate = false;
};

void launch_sum_experts(Stream stream, const ExpertSum& sum);

}  // namespace quire::cuda
