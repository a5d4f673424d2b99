#include "backend/host/schedule.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "backend/describe.h"
#include "backend/host/variables.h"
#include "backend/kernel/kernel.h"
#include "backend/memory/plan.h"
#include "backend/memory/staging.h"
#include "fmt/format.h"
#include "fmt/ranges.h"
#include "ir/matmul.h"

namespace tdsl::backend {
namespace {

using cuda::Expr;

// A function of the runtime's, whose first argument is the call.
cuda::Statement Step(std::string_view function, std::vector<Expr> arguments) {
  arguments.insert(arguments.begin(), cuda::Name(kCallVariable));
  return cuda::Evaluate(cuda::Call(function, std::move(arguments)));
}

struct CollectiveWords {
  std::string_view function;
  std::string_view noun;
  std::string_view suffix;  // For a result that the user has not named.
};

CollectiveWords WordsFor(ir::Collective::Kind kind) {
  // In the order of the enumeration.
  static constexpr CollectiveWords kWords[] = {
      {"tdsl::AllReduce", "All-reduce", "_reduced"},
      {"tdsl::AllGather", "All-gather", "_gathered"},
      {"tdsl::ReduceScatter", "Reduce-scatter", "_reduced"},
      {"tdsl::AllToAll", "All-to-all", "_exchanged"}};
  return kWords[static_cast<int>(kind)];
}

Expr NcclOperator(ir::Reducer reducer) {
  std::string name(ir::Name(reducer));
  name[0] = absl::ascii_toupper(name[0]);
  return cuda::Name("nccl" + name);
}

std::string Sentence(std::string_view what, std::string_view reason) {
  return absl::StrCat(what, reason.empty() ? "" : ": ", reason, ".");
}

class ScheduleBuilder {
 public:
  ScheduleBuilder(const Export& entry, SharedSource& source)
      : entry_(entry),
        function_(*entry.function),
        mesh_(source.mesh()),
        source_(source),
        plan_(PlanMemory(mesh_, function_)),
        variables_(function_, plan_, entry.tensors, entry.names, source) {}

  cuda::Function Build() && {
    source_.UseArena(plan_.arena_bytes);
    const cuda::Statement check = CheckArguments();
    for (int at = 0; at < function_.body.ops.size(); ++at) AddOp(at);

    cuda::Function schedule{.attributes = "void", .name = entry_.schedule};
    schedule.comments = {
        AtSourceLine(function_.location, absl::StrCat(function_.name, ", as each rank runs it."))};
    schedule.parameters = ParametersOf(entry_, cuda::TypeName);
    schedule.parameters.insert(schedule.parameters.begin(),
                               {"tdsl::Call&", std::string(kCallVariable)});
    cuda::Block& body = schedule.body = variables_.integers();
    body.insert(body.end(), {check, cuda::Blank()});
    if (plan_.arena_bytes > 0) {
      body.push_back(cuda::Comment(
          fmt::format("Temporaries share {} of the arena.", DescribeBytes(plan_.arena_bytes))));
    }
    body.insert(body.end(), variables_.temporaries().begin(), variables_.temporaries().end());
    body.insert(body.end(), steps_.begin(), steps_.end());
    return schedule;
  }

 private:
  cuda::Statement CheckArguments() {
    std::vector<Expr> arguments;
    for (size_t i = 0; i < entry_.tensors.size(); ++i) {
      const bool is_input = i < function_.inputs.size();
      const ir::Port& port = PortAt(function_, i);
      source_.UseType(port.type.dtype);
      const ir::Index elements = ir::ShardType(port.type, port.sharding, mesh_).Elements();
      arguments.push_back(cuda::Call(
          is_input ? "tdsl::Input" : "tdsl::Output",
          {cuda::String(port.name), cuda::Name(entry_.tensors[i]), variables_.Integer(elements)}));
    }
    return Step("tdsl::CheckArguments", {cuda::Braces(std::move(arguments))});
  }

  void AddOp(int at) {
    const ir::Op& op = function_.body.ops[at];
    if (const auto* collective = op.As<ir::Collective>()) {
      AddCollective(op, *collective);
    } else if (const auto* exchange = op.As<ir::Exchange>()) {
      AddExchange(op, *exchange, at);
    } else if (const auto* fusion = op.As<ir::Fusion>()) {
      if (fusion->skeleton != ir::Fusion::Skeleton::kMatmul) return AddLaunch(op);
      AddMatmul(op, ir::AsMatmul(function_, op.regions[0].ops[0]).value());
    }
  }

  void Add(const ir::Op& op, std::string_view comment, cuda::Statement step) {
    steps_.push_back(cuda::Blank());
    steps_.push_back(cuda::Comment(AtSourceLine(op.origin.location, comment)));
    steps_.push_back(std::move(step));
  }

  std::string DescribeResults(const ir::Op& op) const {
    std::vector<std::string> results;
    results.reserve(op.results.size());
    for (ir::ValueId result : op.results) {
      results.push_back(
          absl::StrCat(variables_.NameOf(result), ": ", ir::Describe(function_.type(result))));
    }
    const std::string& callee = op.origin.callee;
    return fmt::format("{}{}{}", fmt::join(results, ", "), callee.empty() ? "" : ", in ", callee);
  }

  void AddLaunch(const ir::Op& op) {
    const Kernel kernel = BuildKernel(function_, op, mesh_);
    for (ir::ValueId result : op.results) {
      variables_.Define(result, absl::StrCat(kernel.definition.name, "_out"));
    }
    for (const ir::Op& compute : op.regions[0].ops) {
      for (const ir::Node& node : compute.As<ir::Compute>()->body.nodes)
        source_.UseType(node.dtype);
      for (ir::ValueId result : compute.results) source_.UseType(function_.type(result).dtype);
    }
    std::vector<Expr> arguments = {cuda::Name("kernels::" + source_.AddKernel(kernel)),
                                   variables_.Integer(kernel.blocks), cuda::Int(kernel.threads)};
    for (const auto& argument : kernel.arguments) {
      const auto* tensor = std::get_if<ir::ValueId>(&argument);
      arguments.push_back(tensor ? variables_.Pointer(*tensor)
                                 : variables_.Integer(std::get<ir::Index>(argument)));
    }
    Add(op, DescribeResults(op), Step("tdsl::Launch", std::move(arguments)));
  }

  void AddMatmul(const ir::Op& op, const ir::Matmul& matmul) {
    source_.UseBlas();
    variables_.Define(op.results[0], "product");
    const bool batched = matmul.batch != 1;
    std::vector<Expr> shape;
    if (batched) shape.push_back(cuda::Field("batch", variables_.Integer(matmul.batch)));
    shape.push_back(cuda::Field("m", variables_.Integer(matmul.m)));
    shape.push_back(cuda::Field("n", variables_.Integer(matmul.n)));
    shape.push_back(cuda::Field("k", variables_.Integer(matmul.k)));
    if (matmul.allow_tf32) shape.push_back(cuda::Field("allow_tf32", cuda::Literal("true")));

    std::vector<Expr> arguments = {cuda::Braces(std::move(shape))};
    for (const ir::MatrixView* view : {&matmul.a, &matmul.b, &matmul.c}) {
      std::vector<Expr> layout = {variables_.Pointer(view->value, view->offset),
                                  variables_.Integer(view->leading)};
      if (batched) layout.push_back(variables_.Integer(view->batch_stride));
      arguments.push_back(
          cuda::Call(view->row_major ? "tdsl::RowMajor" : "tdsl::ColumnMajor", std::move(layout)));
    }
    Add(op, DescribeResults(op), Step("tdsl::Matmul", std::move(arguments)));
  }

  void AddCollective(const ir::Op& op, const ir::Collective& collective) {
    using enum ir::Collective::Kind;
    source_.UseHeader("runtime/host/collectives.h");
    const CollectiveWords words = WordsFor(collective.kind);
    const ir::ValueId in = op.operands[0];
    variables_.Define(op.results[0], absl::StrCat(variables_.NameOf(in), words.suffix));

    ir::TensorType row = function_.type(in);
    const int64_t sent = RingBytes(mesh_, collective, row.MaxBytes());
    if (collective.kind == kReduceScatter || collective.kind == kAllToAll) {
      row.shape.erase(row.shape.begin());
    }
    std::vector<Expr> arguments = {source_.UseGroup(collective.group), variables_.Pointer(in),
                                   variables_.Pointer(op.results[0]),
                                   variables_.Integer(row.Elements())};
    if (collective.kind == kAllReduce || collective.kind == kReduceScatter) {
      arguments.push_back(NcclOperator(collective.reducer));
    }
    const std::string what = fmt::format("{} over {}, sending {}", words.noun,
                                         mesh_.Describe(collective.group), DescribeBytes(sent));
    Add(op, Sentence(what, collective.reason), Step(words.function, std::move(arguments)));
  }

  void AddExchange(const ir::Op& op, const ir::Exchange& exchange, int at) {
    source_.UseHeader("runtime/host/exchange.h");
    const ir::ValueId in = op.operands[0];
    variables_.Define(op.results[0], absl::StrCat(variables_.NameOf(in), "_needed"));
    const int64_t received =
        BoundsOf(mesh_, exchange).received * ir::SizeOf(function_.type(in).dtype);
    const std::string what = fmt::format("Exchange over {}, receiving at most {}",
                                         mesh_.Describe(exchange.group), DescribeBytes(received));
    Add(op, Sentence(what, exchange.reason),
        Step("tdsl::Exchange", {source_.UseGroup(exchange.group), variables_.Pointer(in),
                                variables_.Pointer(op.results[0]), variables_.Staging(at),
                                cuda::Argument("have", BoxOfRank(exchange.have)),
                                cuda::Argument("need", BoxOfRank(exchange.need))}));
  }

  Expr BoxOfRank(const ir::Box& box) {
    std::string parameter;  // Unnamed unless it is used.
    const auto coordinate = [&](const ir::Atom& atom) -> std::optional<cuda::Integer> {
      if (atom.kind != ir::Atom::Kind::kVar) return std::nullopt;
      parameter = "rank";
      return cuda::Integer{cuda::Subscript(cuda::Name(parameter), source_.UseAxis(atom.var.id))};
    };
    std::vector<Expr> intervals;
    for (const auto& [begin, count, step] : box) {
      std::vector<Expr> fields = {HostIndex(begin, coordinate).expr,
                                  HostIndex(count, coordinate).expr};
      if (step != 1) fields.push_back(cuda::Int(step));
      intervals.push_back(cuda::Braces(std::move(fields)));
    }
    return cuda::Lambda("", {{"const tdsl::Coordinates&", parameter}},
                        cuda::Braces(std::move(intervals), "tdsl::Box"));
  }

  const Export& entry_;
  const ir::Function& function_;
  const ir::Mesh& mesh_;
  SharedSource& source_;
  const MemoryPlan plan_;
  Variables variables_;
  cuda::Block steps_;
};

}  // namespace

cuda::Function BuildSchedule(const Export& entry, SharedSource& source) {
  return ScheduleBuilder(entry, source).Build();
}

}  // namespace tdsl::backend
