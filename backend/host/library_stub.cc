#include "backend/host/library_steps.h"
namespace tdsl::backend {
[[gnu::weak]] bool IsLibraryCall(const ir::Op&) { return false; }
[[gnu::weak]] int64_t ScratchBytes(const ir::Function&, const ir::Op&) { return 0; }
[[gnu::weak]] cuda::Statement LibraryStep(const ir::Function&, const ir::Op&, Variables&, SharedSource&, cuda::Expr) { std::abort(); }
}
