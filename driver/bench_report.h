// What `tdsl bench` says: the steps that `tdsl explain` lists, with their times.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "driver/explain_report.h"

namespace tdsl::driver {

// Times are medians, in seconds.
struct Measurement {
  struct Rank {
    double call;
    double copy_bandwidth;  // Bytes read and written in a second.
    std::vector<double> steps;
  };

  std::string entry;
  bool emulated;
  int samples;
  int sets;
  bool past_cache;
  std::vector<Rank> ranks;
  std::map<std::string, double> matmul_rates;  // Flops in a second, for each Precision in use.
};

// Such as "bf16" or "tf32".
std::string Precision(const Report::Arithmetic& arithmetic);

// All end with a newline. The first two give each time on the rank where it is longest.
std::string BenchAsText(const Report& report, const Measurement& measurement);
std::string BenchAsJson(const Report& report, const Measurement& measurement);
// In Chrome's trace format: a track for each rank, with its steps laid end to end.
std::string BenchAsTrace(const Report& report, const Measurement& measurement);

}  // namespace tdsl::driver
