// What <functional> would give, without the time that nvcc takes to parse it.
#pragma once

namespace tdsl {

template <typename Signature>
class FunctionRef;

// Refers to a function object, and must not outlive it.
template <typename Result, typename Parameter>
class FunctionRef<Result(Parameter)> {
 public:
  template <typename Function>
  FunctionRef(const Function& function)  // NOLINT(google-explicit-constructor)
      : function_(&function), invoke_([](const void* erased, Parameter argument) -> Result {
          return (*static_cast<const Function*>(erased))(argument);
        }) {}

  Result operator()(Parameter argument) const { return invoke_(function_, argument); }

 private:
  const void* function_;
  Result (*invoke_)(const void*, Parameter);
};

}  // namespace tdsl
