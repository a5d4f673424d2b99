#include "ir/body_printer.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "fmt/format.h"
#include "fmt/ranges.h"

namespace tdsl::ir {
namespace {

using Strings = std::vector<std::string>;
using ReadWriter = absl::FunctionRef<std::string(const Read&, const VarNames&)>;

// A longer scalar expression gets a line of its own, which also bounds how deeply they nest.
constexpr size_t kMaxOperandLength = 72;

struct Uses {
  int count = 0;
  bool as_argument = false;
  bool in_index = false;
};

std::vector<Uses> CountUses(const Body& body) {
  std::vector<Uses> uses(body.nodes.size());
  for (NodeId yield : body.yields) ++uses[yield].count;
  for (const Node& node : body.nodes) {
    node.ForEachInput([&](NodeId input) {
      ++uses[input].count;
      (node.As<Apply>() != nullptr ? uses[input].as_argument : uses[input].in_index) = true;
    });
  }
  return uses;
}

// `names.nodes` has what to write for each earlier node.
std::string NodeText(const Node& node, const VarNames& names, ReadWriter read_text) {
  if (const Scalar* value = node.As<Scalar>()) return ConstantText(*value, node.dtype);
  if (const Index* index = node.As<Index>()) {
    return fmt::format("index({}):{}", Print(*index, names), Name(node.dtype));
  }
  if (const Read* read = node.As<Read>()) return read_text(*read, names);
  const Apply& apply = *node.As<Apply>();
  Strings args;
  for (NodeId arg : apply.args) args.push_back(names.nodes[arg]);
  const bool converts = apply.op == ScalarOp::kCast || apply.op == ScalarOp::kBitcast;
  return fmt::format("{}{}({})", apply.op == ScalarOp::kBitcast ? "bitcast." : "",
                     converts ? Name(node.dtype) : Info(apply.op).name, fmt::join(args, ", "));
}

// A read that is only a name needs no other, however often it is used.
std::string BracedText(const Body& body, VarNames names, ReadWriter read_text, bool reads_are_names,
                       std::string_view indent) {
  const std::vector<Uses> uses = CountUses(body);
  Strings texts(body.nodes.size());
  names.nodes = texts;
  Strings lines;
  for (size_t id = 0; id < body.nodes.size(); ++id) {
    const Node& node = body.nodes[id];
    const auto [count, as_argument, in_index] = uses[id];
    std::string text = NodeText(node, names, read_text);
    const bool is_short =
        node.As<Scalar>() != nullptr || (reads_are_names && node.As<Read>() != nullptr);
    if (count == 0 || in_index || (count > 1 && !is_short) ||
        (as_argument && text.size() > kMaxOperandLength)) {
      lines.push_back(fmt::format("t{} = {}", lines.size(), text));
      text = fmt::format("t{}", lines.size() - 1);
    }
    texts[id] = std::move(text);
  }
  Strings yields;
  for (NodeId yield : body.yields) yields.push_back(texts[yield]);
  if (lines.empty()) return fmt::format("{{ {} }}", fmt::join(yields, ", "));
  lines.push_back(fmt::to_string(fmt::join(yields, ", ")));
  std::string text = "{\n";
  for (const std::string& line : lines) text += fmt::format("{}  {}\n", indent, line);
  return text.append(indent) + "}";
}

}  // namespace

std::string BodyText(const Body& body, VarNames names,
                     absl::FunctionRef<std::string(int)> operand_name, std::string_view indent) {
  const auto read_text = [&](const Read& read, const VarNames& known) {
    Strings indices;
    Strings guards;
    for (const Index& index : read.indices) indices.push_back(Print(index, known));
    for (const Index& guard : read.guards) guards.push_back(Print(guard, known) + " >= 0");
    const std::string_view bar = guards.empty() ? "" : indices.empty() ? "| " : " | ";
    return fmt::format("{}[{}{}{}]", operand_name(read.operand), fmt::join(indices, ", "), bar,
                       fmt::join(guards, ", "));
  };
  return BracedText(body, names, read_text, /*reads_are_names=*/false, indent);
}

std::string CombinerText(const Combiner& combiner, std::string_view indent) {
  const Body& body = combiner.body;
  const size_t parts = body.yields.size();
  Strings parameters;
  for (size_t i = 0; i < 2 * parts; ++i) {
    parameters.push_back(fmt::format("{}{}", i < parts ? 'a' : 'b', i % parts));
  }
  const auto read_text = [&](const Read& read, const VarNames& /*names*/) {
    return parameters.at(read.operand);
  };
  const Mesh none;
  std::string text =
      fmt::format("with |{}| {}", fmt::join(parameters, ", "),
                  BracedText(body, {none}, read_text, /*reads_are_names=*/true, indent));
  Strings identity;
  for (size_t i = 0; i < std::min(parts, combiner.identity.size()); ++i) {
    identity.push_back(ConstantText(combiner.identity[i], body.nodes[body.yields[i]].dtype));
  }
  if (!identity.empty()) text += fmt::format(" identity {{ {} }}", fmt::join(identity, ", "));
  return text;
}

}  // namespace tdsl::ir
