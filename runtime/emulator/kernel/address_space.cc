#include "runtime/emulator/kernel/address_space.h"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "tdsl_emulator/hooks.h"

namespace tdsl::emulator {
namespace {

constexpr size_t kSharedMargin = 4096;

// The read-only segment of a loaded program that holds `range`, where the compiler keeps the
// kernel's literals and constant tables. Empty if there is none.
Range FindReadOnlySegment(Range range) {
  std::pair search{range, Range{}};
  dl_iterate_phdr(
      [](dl_phdr_info* program, size_t, void* data) {
        auto& [wanted, found] = *static_cast<decltype(search)*>(data);
        for (int i = 0; i < program->dlpi_phnum; ++i) {
          const auto& header = program->dlpi_phdr[i];
          const Range segment{program->dlpi_addr + header.p_vaddr, header.p_memsz};
          if (header.p_type == PT_LOAD && !(header.p_flags & PF_W) && segment.Contains(wanted)) {
            found = segment;
          }
        }
        return 0;
      },
      &search);
  return search.second;
}

bool IsAligned(const Access& access) { return (access.range.begin & (access.alignment - 1)) == 0; }

}  // namespace

AddressSpace::AddressSpace(const DeviceMemory& memory, Range arguments)
    : memory_(memory), arguments_(arguments), read_(memory), written_(memory) {
  constants_ = {Range::Of(&threadIdx, sizeof(uint3)), Range::Of(&blockIdx, sizeof(uint3)),
                Range::Of(&blockDim, sizeof(uint3)), Range::Of(&gridDim, sizeof(uint3))};
}

bool AddressSpace::IsShared(Range range) const {
  return std::ranges::any_of(shared_, [&](const Shared& object) {
    return Range::Of(object.storage.data(), object.size).Contains(range);
  });
}

bool AddressSpace::IsConstant(Range range) {
  if (std::ranges::any_of(constants_, [&](Range constant) { return constant.Contains(range); })) {
    return true;
  }
  return constants_.emplace_back(FindReadOnlySegment(range)).size != 0;
}

bool AddressSpace::Allows(const Access& access) {
  const bool may_be_constant = !access.global_only && !access.writes;
  if (may_be_constant && arguments_.Contains(access.range)) return true;
  if (!access.global_only && IsShared(access.range)) return IsAligned(access);
  if ((access.writes ? written_ : read_).Add(access.range)) return IsAligned(access);
  return may_be_constant && IsConstant(access.range);
}

Error AddressSpace::Explain(const Access& access) const {
  const char* verb = access.writes ? "writes " : "reads ";
  const Range range = access.range;
  if (memory_.Holds(range) || (!access.global_only && IsShared(range))) {
    return {cudaErrorMisalignedAddress,
            Text(verb, range.size, " bytes at a misaligned address, ",
                 range.begin % access.alignment, " past a multiple of ", access.alignment)};
  }
  for (const Shared& object : shared_) {
    const size_t offset = range.begin - reinterpret_cast<uintptr_t>(object.storage.data());
    if (!access.global_only && offset < object.size + kSharedMargin) {
      return {cudaErrorIllegalAddress,
              Text(verb, range.size, " bytes out of bounds, at offset ", offset,
                   " of a shared object of ", object.size, " bytes")};
    }
  }
  return {cudaErrorIllegalAddress, verb + memory_.DescribeStray(range)};
}

void* AddressSpace::SharedObject(const void* key, size_t size) {
  for (Shared& object : shared_) {
    if (object.key == key) return object.storage.data();
  }
  shared_size_ += size;
  if (shared_size_ > kSharedLimit) return nullptr;
  shared_.push_back(
      {key, size, std::vector<SharedLine>((size + kSharedMargin) / sizeof(SharedLine))});
  return std::memset(shared_.back().storage.data(), kPoison, size);
}

void AddressSpace::PoisonSharedMemory() {
  for (Shared& object : shared_) std::memset(object.storage.data(), kPoison, object.size);
}

}  // namespace tdsl::emulator
