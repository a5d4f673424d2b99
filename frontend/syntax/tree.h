#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ir/location.h"

// The syntax tree of a .tdsl file. Operators are kept as they are spelled.
namespace tdsl::frontend::syntax {

struct Expr;
struct Function;
struct Statement;
struct Type;
using ExprPtr = std::unique_ptr<Expr>;  // Null where the part is optional and left out.
using TypePtr = std::unique_ptr<Type>;
using Block = std::vector<Statement>;

struct Identifier {
  std::string text;
  ir::Location location;
};

template <typename... Kinds>
struct Node {
  ir::Location location;
  std::variant<Kinds...> kind;

  template <typename T>
  const T* As() const {
    return std::get_if<T>(&kind);
  }
};

// Types

struct Placement {
  ir::Location location;
  bool open;  // `@?`
  std::vector<Identifier> axes;
};

struct Dimension {
  ir::Location location;
  ExprPtr size;  // Null for `...`.
  std::optional<Placement> placement;
};

struct NamedType {
  ExprPtr name;  // A Name, or a Member of a module.
  std::vector<Expr> arguments;
  std::vector<Dimension> shape;
};

struct ArrayType {
  TypePtr element;
  Dimension count;
};

// A parameter, a struct's field or a member of a tuple type.
struct Field {
  Identifier name;  // A tuple's members may have an empty one.
  TypePtr type;
  std::optional<std::string> key;  // `as "key"`
  ExprPtr default_value;
  bool inout = false;
};

struct TupleType {
  std::vector<Field> members;
};

struct Type : Node<NamedType, ArrayType, TupleType> {};

// Expressions

struct Name {
  std::string text;
};

struct Literal {
  std::variant<std::monostate /* None */, bool, uint64_t, double, std::string> value;
};

struct Unary {
  std::string op;
  ExprPtr operand;
};

// `first op operand op operand...`, applied from the left. It is flat so that a long sum does not
// make a deep tree. An operand holds whatever binds tighter than its operator.
struct Chain {
  struct Link {
    std::string op;
    ExprPtr operand;
    ir::Location location;  // From `first` to this operand.
  };
  ExprPtr first;
  std::vector<Link> links;
};

struct Sequence {
  bool is_list;
  std::vector<Expr> items;
};

// `i`, or `i in range`.
struct Binder {
  Identifier name;
  ExprPtr range;
};

struct Call {
  struct Argument {
    std::optional<Identifier> keyword;
    bool inout;
    ExprPtr value;
  };
  ExprPtr callee;
  std::vector<Argument> arguments;
  std::vector<Binder> binders;  // Of `sum(... for i, j)`.
};

struct Subscript {
  struct Item {
    enum class Kind : uint8_t { kIndex, kSlice, kEllipsis };
    Kind kind;
    ir::Location location;
    ExprPtr begin;  // Or the index.
    ExprPtr end;
    ExprPtr step;
  };
  ExprPtr base;
  std::vector<Item> items;
};

struct Member {
  ExprPtr base;
  Identifier name;
};

struct Closure {
  std::shared_ptr<const Function> function;
};

struct Expr : Node<Name, Literal, Unary, Chain, Sequence, Call, Subscript, Member, Closure> {};

// Visits the expressions directly inside `expr`, other than a closure's.
void ForEachChild(const Expr& expr, absl::FunctionRef<void(const Expr&)> visit);

// Statements

// A name, or with an empty name a tuple of patterns.
struct Pattern {
  Identifier name;
  std::vector<Pattern> parts;
};

struct Bind {
  bool is_variable;
  Pattern pattern;
  std::vector<Binder> binders;  // Of `let c[i, j] = ...`.
  TypePtr type;
  Expr value;
};

struct Assign {
  Expr target;
  std::string op;
  Expr value;
};

struct Return {
  ExprPtr value;
};

struct If {
  struct Branch {
    ExprPtr condition;  // Null for `else`.
    Block body;
  };
  std::vector<Branch> branches;
};

struct For {
  Pattern pattern;
  Expr range;
  Block body;
};

struct While {
  Expr condition;
  Block body;
};

struct Statement : Node<Bind, Assign, Return, If, For, While, Expr> {};

// Each name that is used, once, whether or not it is declared inside.
struct Mentions {
  void Add(const Block& block);
  void Add(const Expr& expr);
  void Add(const Type& type);

  std::vector<Identifier> all;
  std::vector<Identifier> placed;    // Those that follow an `@`, or are a struct's arguments.
  std::vector<Identifier> assigned;  // Those that are assigned to or passed `inout`, even in part.
};

// Declarations

struct Import {
  ir::Location location;
  std::string target;  // A library module's name, or a path.
  bool is_path;
  std::optional<Identifier> alias;
};

// A mesh axis and its size, a constant and its value, or a run-time size and its bound.
struct Definition {
  Identifier name;
  Expr value;
};

struct Struct {
  Identifier name;
  std::vector<Identifier> generics;
  std::vector<Field> fields;
};

struct Function {
  Identifier name;
  bool exported = false;
  bool is_extern = false;
  std::optional<Identifier> extern_file;
  std::vector<Identifier> manual_axes;
  std::vector<Identifier> generics;
  std::vector<Field> parameters;
  TypePtr result;
  Block body;
  std::vector<Identifier> mentions;  // Of a closure: the names that it may capture.
};

struct Program {
  std::vector<Import> imports;
  std::vector<Definition> mesh_axes;
  std::vector<Definition> constants;
  std::vector<Definition> dims;
  std::vector<Struct> structs;
  std::vector<Function> functions;
};

}  // namespace tdsl::frontend::syntax
