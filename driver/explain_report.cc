#include "driver/explain_report.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "backend/describe.h"
#include "backend/host/source.h"
#include "backend/memory/plan.h"
#include "fmt/format.h"
#include "fmt/ranges.h"
#include "ir/matmul.h"

namespace tdsl::driver {
namespace {

using backend::SourceLine;

std::vector<Report::Value> NamedValues(const ir::Mesh& mesh, const ir::Function& function) {
  std::vector<Report::Value> values;
  std::set<std::tuple<std::string, std::string, std::string>> seen;  // Calls repeat their values.
  const auto add = [&](const ir::Location& location, const std::string& name, std::string type,
                       std::string reason) {
    if (!seen.emplace(SourceLine(location), name, type).second) return;
    values.push_back({SourceLine(location), name, std::move(type), std::move(reason)});
  };
  const auto add_ports = [&](const std::vector<ir::Port>& ports, const char* reason) {
    for (const ir::Port& port : ports) {
      add(function.location, port.name, ir::Describe(port.type, port.sharding, mesh), reason);
    }
  };
  add_ports(function.inputs, "an argument");
  for (const ir::Op& op : function.body.ops) {
    for (ir::ValueId result : op.results) {
      const auto& [type, name, sharding] = function[result];
      if (name.empty() || !sharding) continue;
      std::string reason = op.As<ir::Reshard>() ? "pinned" : "propagated";
      if (!op.origin.callee.empty()) reason += ", in " + op.origin.callee;
      add(op.origin.location, name, ir::Describe(type, *sharding, mesh), std::move(reason));
    }
  }
  add_ports(function.outputs, "a result");
  return values;
}

std::string DescribeValue(const ir::Function& function, ir::ValueId id) {
  const ir::Value& value = function[id];
  return fmt::format("{}{}{}", value.name, value.name.empty() ? "" : ": ",
                     ir::Describe(value.type));
}

std::string DescribeResults(const ir::Function& function, const ir::Op& op) {
  std::vector<std::string> results;
  results.reserve(op.results.size());
  for (ir::ValueId result : op.results) results.push_back(DescribeValue(function, result));
  return fmt::format("{}", fmt::join(results, ", "));
}

std::string WhyThisKernel(const Step& step) {
  if (!step.kernel) return "a plain matrix product goes to the library";
  const std::vector<ir::Op>& ops = step.op->regions[0].ops;
  const auto reductions = std::ranges::count_if(
      ops, [](const ir::Op& op) { return op.As<ir::Compute>()->reducer.has_value(); });
  std::string work = "no reduction";
  if (reductions > 0) {
    const bool by_row = step.op->As<ir::Fusion>()->skeleton == ir::Fusion::Skeleton::kRow;
    work = fmt::format("{} reduction{} {}", reductions, reductions == 1 ? "" : "s",
                       by_row ? "along rows" : "down columns");
  }
  return fmt::format("{}, on a grid of {} x {} threads", work, step.kernel->blocks.bound(),
                     step.kernel->threads);
}

std::optional<Report::Arithmetic> ArithmeticOf(const ir::Function& function, const Step& step) {
  if (step.kernel) return std::nullopt;
  const ir::Matmul matmul = ir::AsMatmul(function, step.op->regions[0].ops[0]).value();
  double flops = 2;
  for (const ir::Index* extent : {&matmul.batch, &matmul.m, &matmul.n, &matmul.k}) {
    flops *= static_cast<double>(extent->bound());
  }
  return Report::Arithmetic{flops, function.type(matmul.a.value).dtype, matmul.allow_tf32};
}

void AddSteps(const ExplainedProgram& program, const Costs& costs, Report& report) {
  backend::cuda::Names names;
  backend::SharedSource source(program.mesh, {}, names);  // Names the kernels as the .cu file does.
  int number = 0;
  for (const Step& step : costs.steps) {
    const ir::Op& op = *step.op;
    const std::string line = SourceLine(op.origin.location);
    const std::string results = DescribeResults(program.fused, op);
    const auto add_collective = [&](std::string_view kind, const auto& transfer) {
      report.collectives.push_back({number, line, std::string(kind),
                                    program.mesh.Describe(transfer.group), results, transfer.reason,
                                    step.cost.bytes_sent});
    };
    ++number;
    if (const auto* collective = op.As<ir::Collective>()) {
      add_collective(ir::Name(collective->kind), *collective);
    } else if (const auto* exchange = op.As<ir::Exchange>()) {
      add_collective("exchange", *exchange);
    } else {
      report.kernels.push_back(
          {number, line, step.kernel ? source.AddKernel(*step.kernel) : "cublasLtMatmul",
           std::string(ir::Name(op.As<ir::Fusion>()->skeleton)), results, WhyThisKernel(step),
           step.cost.dram_bytes, ArithmeticOf(program.fused, step)});
    }
  }
}

std::vector<Report::Temporary> Temporaries(const ir::Function& function,
                                           const backend::MemoryPlan& plan) {
  const std::vector<ir::Op>& ops = function.body.ops;
  std::vector<int> step_of_op;
  step_of_op.reserve(ops.size());
  int steps = 0;
  for (const ir::Op& op : ops) step_of_op.push_back(op.As<ir::Reshape>() ? steps : ++steps);

  std::vector<Report::Temporary> temporaries;
  for (const backend::Buffer& buffer : plan.buffers) {
    if (buffer.kind != backend::Buffer::Kind::kTemporary) continue;
    temporaries.push_back({SourceLine(ops[buffer.first].origin.location),
                           buffer.value ? DescribeValue(function, *buffer.value) : "packed pieces",
                           buffer.offset, buffer.bytes, step_of_op[buffer.first],
                           step_of_op[buffer.last]});
  }
  std::ranges::stable_sort(temporaries, {}, &Report::Temporary::first_step);
  return temporaries;
}

}  // namespace

Report BuildReport(const ExplainedProgram& program) {
  const backend::MemoryPlan plan = backend::PlanMemory(program.mesh, program.fused);
  const Costs costs = CountCosts(program.mesh, program.fused, plan);
  Report report{.values = NamedValues(program.mesh, program.propagated),
                .temporaries = Temporaries(program.fused, plan),
                .total = costs.total,
                .temp_bytes = plan.arena_bytes};
  AddSteps(program, costs, report);
  return report;
}

}  // namespace tdsl::driver
