#include "kassay/device/isa/machine/code_object.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

namespace kassay::isa {
namespace {

using Bytes = std::span<const std::byte>;

constexpr U32 kMachineGfx942 = 0x4C, kMachineGfx94Generic = 0x5F, kMetadataNote = 32;
constexpr U32 kAbsolute64 = 3, kRelative64 = 13;
constexpr U64 kMostImageBytes = U64{1} << 34, kMostArgumentBytes = 1 << 20;

[[noreturn]] void refuse(const std::string& why) { damaged("the code object is damaged: " + why); }

[[noreturn]] void is_for_another_chip() {
  lack("code to run: the code object has none for gfx942. Build it with --offload-arch=gfx942");
}

template <class Byte>
std::span<Byte> part(std::span<Byte> whole, U64 offset, U64 size) {
  if (offset > whole.size() || size > whole.size() - offset)
    refuse("it is cut short, or points past its end");
  return whole.subspan(offset, size);
}

template <class T>
T read(Bytes whole, U64 offset) {
  T value;
  std::memcpy(&value, part(whole, offset, sizeof value).data(), sizeof value);
  return value;
}

template <class T>
std::vector<T> read_table(Bytes whole, U64 offset, U64 count) {
  const Bytes table = part(whole, offset, count * sizeof(T));
  std::vector<T> entries;
  for (U64 at = 0; at < table.size(); at += sizeof(T)) entries.push_back(read<T>(table, at));
  return entries;
}

std::string_view text_of(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

// clang-offload-bundler's format: a count, then the offset, size and target of each entry.
Bytes unbundle(Bytes image) {
  constexpr std::string_view kMagic = "__CLANG_OFFLOAD_BUNDLE__";
  if (text_of(image).starts_with("CCOB")) lack("compressed code objects. Build with --no-offload-compress");
  if (!text_of(image).starts_with(kMagic)) return image;
  U64 at = kMagic.size() + 8;
  for (auto left = read<U64>(image, kMagic.size()); left > 0; --left) {
    const auto [offset, size, length] = read<std::array<U64, 3>>(image, at);
    const std::string_view target = text_of(part(image, at + 24, length));
    at += 24 + length;
    const auto names = [&](const char* chip) { return target.find(chip) != std::string_view::npos; };
    if (names("-gfx942") || names("-gfx9-4-generic")) return part(image, offset, size);
  }
  is_for_another_chip();
}

Bytes find_metadata(Bytes file) {
  const auto header = read<Elf64_Ehdr>(file, 0);
  for (const auto& segment : read_table<Elf64_Phdr>(file, header.e_phoff, header.e_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    const Bytes notes = part(file, segment.p_offset, segment.p_filesz);
    for (U64 at = 0; at < notes.size();) {
      const auto note = read<Elf64_Nhdr>(notes, at);
      at += sizeof note + (U64{note.n_namesz} + 3) / 4 * 4;
      if (note.n_type == kMetadataNote) return part(notes, at, note.n_descsz);
      at += (U64{note.n_descsz} + 3) / 4 * 4;
    }
  }
  refuse("it has no metadata");
}

}  // namespace

CodeObject::CodeObject(Bytes image) {
  const Bytes file = unbundle(image);
  if (!text_of(file).starts_with(ELFMAG)) refuse("it is no ELF file");
  const auto header = read<Elf64_Ehdr>(file, 0);
  if (header.e_machine != EM_AMDGPU || header.e_ident[EI_CLASS] != ELFCLASS64)
    refuse("it is not for an AMD GPU");
  if (header.e_type != ET_DYN) refuse("it has not been linked");
  if (const U32 chip = header.e_flags & 0xFF; chip != kMachineGfx942 && chip != kMachineGfx94Generic)
    is_for_another_chip();
  load(file);
  link(file);
  try {
    read_kernels(find_metadata(file));
  } catch (const nlohmann::json::exception&) {
    refuse("its metadata cannot be read");
  }
}

void CodeObject::load(Bytes file) {
  const auto header = read<Elf64_Ehdr>(file, 0);
  auto segments = read_table<Elf64_Phdr>(file, header.e_phoff, header.e_phnum);
  std::erase_if(segments, [](const Elf64_Phdr& segment) { return segment.p_type != PT_LOAD; });
  U64 size = 0;
  for (const Elf64_Phdr& segment : segments) {
    if (std::max(segment.p_vaddr, segment.p_memsz) > kMostImageBytes) refuse("a segment is too large");
    size = std::max(size, segment.p_vaddr + segment.p_memsz);
  }
  pages_ = map_for_kernels(size);
  memory_ = {pages_.get(), size};
  for (const Elf64_Phdr& segment : segments) {
    const std::span<std::byte> loaded = part(memory_, segment.p_vaddr, segment.p_filesz);
    std::ranges::copy(part(file, segment.p_offset, segment.p_filesz), loaded.begin());
    if ((segment.p_flags & PF_X) == 0) continue;
    if (program_) lack("code objects with several segments of code");
    code_ = loaded;
    program_.emplace(code_, segment.p_vaddr);
  }
}

void CodeObject::link(Bytes file) {
  const auto header = read<Elf64_Ehdr>(file, 0);
  const auto sections = read_table<Elf64_Shdr>(file, header.e_shoff, header.e_shnum);
  const auto table = std::ranges::find(sections, U32{SHT_DYNSYM}, &Elf64_Shdr::sh_type);
  if (table == sections.end() || table->sh_link >= sections.size()) refuse("it has no symbols");
  const auto symbols = read_table<Elf64_Sym>(file, table->sh_offset, table->sh_size / sizeof(Elf64_Sym));
  const Elf64_Shdr& strings = sections[table->sh_link];
  const std::string_view names = text_of(part(file, strings.sh_offset, strings.sh_size));
  for (const Elf64_Sym& symbol : symbols) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT || symbol.st_shndx == SHN_UNDEF) continue;
    if (symbol.st_name >= names.size()) refuse("a symbol has no name");
    const std::string_view name = names.substr(symbol.st_name);
    symbols_.emplace(name.substr(0, name.find('\0')), part(memory_, symbol.st_value, symbol.st_size));
  }
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_RELA || (section.sh_flags & SHF_ALLOC) == 0) continue;
    for (const auto& entry :
         read_table<Elf64_Rela>(file, section.sh_offset, section.sh_size / sizeof(Elf64_Rela))) {
      const U64 type = ELF64_R_TYPE(entry.r_info), index = ELF64_R_SYM(entry.r_info);
      if (type != kAbsolute64 && type != kRelative64) lack("relocations of type " + std::to_string(type));
      if (index >= symbols.size()) refuse("a relocation has no symbol");
      if (type == kAbsolute64 && symbols[index].st_shndx == SHN_UNDEF) lack("symbols of other code objects");
      const U64 value = reinterpret_cast<U64>(memory_.data()) + symbols[index].st_value + entry.r_addend;
      std::memcpy(part(memory_, entry.r_offset, sizeof value).data(), &value, sizeof value);
    }
  }
}

void CodeObject::read_kernels(Bytes metadata) {
  const std::string_view packed = text_of(metadata);
  const auto root = nlohmann::json::from_msgpack(packed.begin(), packed.end());
  for (const nlohmann::json& entry : root.at("amdhsa.kernels")) {
    const auto name = entry.at(".name").get<std::string>();
    const std::span<std::byte> stored = variable(entry.at(".symbol").get<std::string>());
    if (stored.size() != sizeof(Descriptor)) refuse("kernel " + name + " has no descriptor");
    const auto descriptor = read<Descriptor>(stored, 0);
    Kernel kernel{.name = name,
                  .object = this,
                  .descriptor = descriptor,
                  .entry = reinterpret_cast<U64>(stored.data()) + descriptor.entry_offset,
                  .argument_bytes = entry.at(".kernarg_segment_size").get<U32>(),
                  .most_threads = entry.at(".max_flat_workgroup_size").get<U32>()};
    if (kernel.entry - reinterpret_cast<U64>(code_.data()) >= code_.size() || kernel.entry % 4 != 0)
      refuse("kernel " + name + " starts outside the code");
    if (descriptor.shared_bytes > 64 << 10 || descriptor.scratch_bytes > 128 << 10)
      refuse("kernel " + name + " asks for more memory than the chip has");
    U64 end = kernel.argument_bytes;
    for (const nlohmann::json& argument : entry.value(".args", nlohmann::json::array())) {
      const auto offset = argument.at(".offset").get<U32>(), size = argument.at(".size").get<U32>();
      kernel.arguments.push_back({offset, size, argument.at(".value_kind").get<std::string>()});
      end = std::max(end, U64{offset} + size);
    }
    if (end > kMostArgumentBytes) refuse("the arguments of kernel " + name + " are too large");
    kernel.argument_bytes = static_cast<U32>(end);
    kernels_.emplace(name, std::move(kernel));
  }
}

Kernel* CodeObject::kernel(const std::string& name) {
  const auto found = kernels_.find(name);
  return found != kernels_.end() ? &found->second : nullptr;
}

std::span<std::byte> CodeObject::variable(const std::string& name) const {
  const auto found = symbols_.find(name);
  return found != symbols_.end() ? found->second : std::span<std::byte>();
}

}  // namespace kassay::isa
