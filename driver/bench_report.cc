#include "driver/bench_report.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "backend/describe.h"
#include "driver/table.h"
#include "fmt/format.h"
#include "nlohmann/json.hpp"

namespace tdsl::driver {
namespace {

using Json = nlohmann::ordered_json;

constexpr double kMicro = 1e6;
constexpr double kGiga = 1e9;
constexpr double kTera = 1e12;
constexpr std::string_view kRehearsal =
    "A rehearsal in the emulator: these times say nothing about speed on a GPU.";

// A step, or the whole call.
struct Timed {
  int step;
  std::string line, name;
  double seconds;
  int64_t dram_bytes, bytes_sent;
  double flops;

  double PerSecond(double amount) const { return seconds > 0 ? amount / seconds : 0; }
  double Bandwidth() const { return PerSecond(static_cast<double>(dram_bytes)); }
};

struct Summary {
  std::vector<Timed> steps;
  Timed call;
  double copy_bandwidth;

  double Share(const Timed& timed) const { return timed.Bandwidth() / copy_bandwidth; }
};

Summary Summarize(const Report& report, const Measurement& measurement) {
  Summary summary = {.steps = std::vector<Timed>(measurement.ranks[0].steps.size()),
                     .call = {.name = "the whole call",
                              .dram_bytes = report.total.dram_bytes,
                              .bytes_sent = report.total.bytes_sent}};
  for (const Report::Launch& launch : report.kernels) {
    summary.steps[launch.step - 1] = {.step = launch.step,
                                      .line = launch.line,
                                      .name = launch.name,
                                      .dram_bytes = launch.dram_bytes,
                                      .flops = launch.flops};
    summary.call.flops += launch.flops;
  }
  for (const Report::Collective& call : report.collectives) {
    summary.steps[call.step - 1] = {.step = call.step,
                                    .line = call.line,
                                    .name = fmt::format("{} over {}", call.kind, call.group),
                                    .bytes_sent = call.bytes_sent};
  }
  for (const Measurement::Rank& rank : measurement.ranks) {
    summary.call.seconds = std::max(summary.call.seconds, rank.call);
    summary.copy_bandwidth = std::max(summary.copy_bandwidth, rank.copy_bandwidth);
    for (Timed& step : summary.steps) {
      step.seconds = std::max(step.seconds, rank.steps[step.step - 1]);
    }
  }
  return summary;
}

Row AsRow(const Summary& summary, const Timed& timed) {
  Row row = {timed.step > 0 ? fmt::format("#{}", timed.step) : "", timed.line, timed.name,
             fmt::format("{:9.1f} us", timed.seconds * kMicro)};
  if (timed.dram_bytes > 0) {
    row.push_back("moves " + backend::DescribeBytes(timed.dram_bytes));
    row.push_back(fmt::format("{:3.0f}% of a copy's speed", 100 * summary.Share(timed)));
  } else if (timed.bytes_sent > 0) {
    row.push_back("sends " + backend::DescribeBytes(timed.bytes_sent));
    row.push_back(
        fmt::format("{:.1f} GB/s", timed.PerSecond(static_cast<double>(timed.bytes_sent)) / kGiga));
  }
  if (timed.flops > 0) {
    row.push_back(fmt::format("{:.3g} GFLOP at {:.1f} TFLOP/s", timed.flops / kGiga,
                              timed.PerSecond(timed.flops) / kTera));
  }
  return row;
}

Json Figures(const Summary& summary, const Timed& timed) {
  return {{"seconds", timed.seconds},
          {"dram_bytes", timed.dram_bytes},
          {"bytes_sent", timed.bytes_sent},
          {"flops", timed.flops},
          {"share_of_copy", summary.Share(timed)}};
}

// A file's name need not be UTF-8.
std::string Dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string BenchAsText(const Report& report, const Measurement& measurement) {
  const Summary summary = Summarize(report, measurement);
  std::string text = measurement.emulated ? fmt::format("{}\n\n", kRehearsal) : "";
  text += fmt::format("{}: {:.1f} us a call. A copy moves {:.0f} GB/s.\n", measurement.entry,
                      summary.call.seconds * kMicro, summary.copy_bandwidth / kGiga);
  text +=
      fmt::format("Samples: {}. Sets of tensors: {}, which {} the L2 cache.\n", measurement.samples,
                  measurement.sets, measurement.past_cache ? "overflow" : "may stay in");
  std::vector<Timed> rows = summary.steps;
  rows.push_back(summary.call);
  return text + Table("Median times, on the slowest device", rows,
                      [&](const Timed& timed) { return AsRow(summary, timed); });
}

std::string BenchAsJson(const Report& report, const Measurement& measurement) {
  const Summary summary = Summarize(report, measurement);
  Json steps = Json::array();
  for (const Timed& timed : summary.steps) {
    steps.push_back({{"step", timed.step}, {"line", timed.line}, {"name", timed.name}});
    steps.back().update(Figures(summary, timed));
  }
  return Dump({{"entry", measurement.entry},
               {"devices", measurement.ranks.size()},
               {"emulated", measurement.emulated},
               {"samples", measurement.samples},
               {"sets", measurement.sets},
               {"past_l2", measurement.past_cache},
               {"copy_bytes_per_second", summary.copy_bandwidth},
               {"call", Figures(summary, summary.call)},
               {"steps", steps}});
}

std::string BenchAsTrace(const Report& report, const Measurement& measurement) {
  const Summary summary = Summarize(report, measurement);
  const std::string title = measurement.emulated ? std::string(kRehearsal) : measurement.entry;
  Json events = Json::array();
  const auto label = [&](const char* what, size_t rank, const std::string& name) {
    events.push_back(
        {{"name", what}, {"ph", "M"}, {"pid", 0}, {"tid", rank}, {"args", {{"name", name}}}});
  };
  label("process_name", 0, title);
  for (size_t rank = 0; rank < measurement.ranks.size(); ++rank) {
    label("thread_name", rank, fmt::format("rank {}", rank));
    double start = 0;
    for (const Timed& timed : summary.steps) {
      const double duration = measurement.ranks[rank].steps[timed.step - 1] * kMicro;
      events.push_back({{"name", timed.name},
                        {"ph", "X"},
                        {"pid", 0},
                        {"tid", rank},
                        {"ts", start},
                        {"dur", duration},
                        {"args", {{"step", timed.step}, {"line", timed.line}}}});
      start += duration;
    }
  }
  return Dump({{"traceEvents", events}});
}

}  // namespace tdsl::driver
