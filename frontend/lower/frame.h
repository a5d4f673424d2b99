#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "frontend/lower/session.h"
#include "frontend/lower/types.h"

namespace tdsl::frontend {

struct Binding {
  Value value;
  const ir::Location* declared;
  bool is_variable = false;
  std::optional<Type> type;  // A variable's, if one was written.
};

// The names that one activation of a function sees, and where its ops go.
class Frame {
 public:
  Frame(Emitter& emitter, Unit& unit) : emitter(emitter), unit(unit), scopes_(1) {}

  // The bindings made while it lives end with it.
  class Scope {
   public:
    explicit Scope(Frame& frame) : frame_(frame) { frame_.scopes_.emplace_back(); }
    Scope(const Scope&) = delete;
    ~Scope() { frame_.scopes_.pop_back(); }

   private:
    Frame& frame_;
  };

  Session& session() const { return emitter.session; }
  Site At(ir::Location location, std::string_view name = "") const {
    return {emitter, std::move(location), name};
  }

  Binding& Bind(const syntax::Identifier& name, Value value);
  Binding* FindLocal(std::string_view name);

  // A local, else a global of the file, else a built-in. Reports a name that is none of these.
  Operand LookUp(std::string_view name, const ir::Location& location);

  // After a statement that could not be checked, which may have assigned to any variable.
  void ForgetVariables();

  Emitter& emitter;
  Unit& unit;

 private:
  std::vector<absl::flat_hash_map<std::string_view, Binding>> scopes_;
};

// The value of a global of `unit`. A constant is evaluated at its first use.
Value Resolve(Session& session, Unit& unit, Global& global);

}  // namespace tdsl::frontend
