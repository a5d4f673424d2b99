#include "frontend/lower/types/structs.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "fmt/format.h"
#include "frontend/lower/expressions.h"
#include "frontend/lower/functions/generics.h"

namespace tdsl::frontend {
namespace {

// Its generics are bound in `frame`.
std::optional<Type> ResolveFields(Frame& frame, const Site& site, StructType record) {
  std::vector<const syntax::Struct*>& open = site.session().open_structs;
  if (absl::c_linear_search(open, record.syntax)) {
    site.Error(fmt::format("struct '{}' contains itself", record.syntax->name.text));
    return std::nullopt;
  }
  open.push_back(record.syntax);
  Type type{.kind = Type::Kind::kStruct, .record = record};
  for (const syntax::Field& field : record.syntax->fields) {
    std::optional<Type> member = ResolveType(frame, *field.type);
    if (!member) continue;
    member->key = field.key.value_or(field.name.text);
    type.items += 1 + type.members.emplace_back(std::move(*member)).items;
  }
  open.pop_back();
  if (type.members.size() < record.syntax->fields.size()) return std::nullopt;
  return type;
}

}  // namespace

std::optional<Type> ResolveStruct(Frame& frame, const Site& site, StructType type,
                                  std::span<const syntax::Expr> arguments) {
  const auto& [name, generics, fields] = *type.syntax;
  if (arguments.empty() && !generics.empty())
    return Type{.kind = Type::Kind::kAnyOf, .record = type};
  if (arguments.size() != generics.size()) {
    site.Error(fmt::format("'{}' takes {} in '<...>', but is given {}", name.text,
                           Count(std::ssize(generics), "argument"), arguments.size()),
               {{name.location, fmt::format("'{}' is declared here", name.text)}});
    return std::nullopt;
  }
  const auto inside = std::make_unique<Frame>(frame.emitter, *type.unit);
  for (size_t i = 0; i < generics.size(); ++i) {
    const std::optional<Axes> axes =
        MayBeAxes(fields, generics[i]) ? AxesWritten(frame, arguments[i]) : std::nullopt;
    inside->Bind(generics[i], axes ? *axes : EvaluateOperand(frame, arguments[i]).value);
  }
  return ResolveFields(*inside, site, type);
}

Value Construct(const Site& site, StructType type, std::span<const std::optional<Operand>> fields) {
  const syntax::Struct& source = *type.syntax;
  const auto inside = std::make_unique<Frame>(site.emitter, *type.unit);
  if (!InferGenerics(*inside, site, {source.name, source.generics, source.fields}, fields)) {
    return Poison{};
  }
  const std::optional<Type> resolved = ResolveFields(*inside, site, type);
  if (!resolved) return Poison{};
  std::vector<Value> values;
  values.reserve(fields.size());
  for (size_t i = 0; i < fields.size(); ++i) {
    values.push_back(Conform(site, *fields[i], resolved->members[i],
                             fmt::format("field '{}'", source.fields[i].name.text),
                             source.fields[i].type->location));
  }
  if (std::ranges::any_of(values, &Value::Is<Poison>)) return Poison{};
  return Record{type, MakeTuple(Tuple::Kind::kTuple, std::move(values))};
}

std::optional<int> FieldNumber(const Value& value, std::string_view name) {
  if (!value.Is<Record>()) return std::nullopt;
  const std::vector<syntax::Field>& fields = value.As<Record>()->type.syntax->fields;
  const auto found = absl::c_find_if(fields, [&](const auto& f) { return f.name.text == name; });
  return found == fields.end() ? std::nullopt : std::optional<int>(found - fields.begin());
}

Value TakeField(const Site& site, const Record& record, const syntax::Identifier& name) {
  if (const auto number = FieldNumber(record, name.text)) return record.fields.items()[*number];
  const syntax::Struct& source = *record.type.syntax;
  std::vector<std::string> known;
  known.reserve(source.fields.size());
  for (const syntax::Field& field : source.fields) known.push_back(field.name.text);
  const std::string advice = ListMembers(name.text, known);
  return site.session().Error(
      name.location, fmt::format("{} has no field '{}'{}", source.name.text, name.text, advice));
}

void CheckStruct(Session& session, StructType type) {
  Emitter emitter(session);
  Frame frame(emitter, *type.unit);
  for (const syntax::Identifier& generic : type.syntax->generics) frame.Bind(generic, Poison{});
  ResolveFields(frame, frame.At(type.syntax->name.location), type);
}

}  // namespace tdsl::frontend
