#include "runnel/ops/data/chunk_folder.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <tuple>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/text.h"
#include "runnel/formats/checkpoint_files.h"

namespace runnel::datasets {
namespace {

constexpr std::string_view metadata_file = "snapshot.metadata";
constexpr std::string_view done_file = "DONE";
constexpr std::string_view error_file = "ERROR";
constexpr std::string_view chunks_folder = "chunks";

/// A string as protobuf's text format spells it.
std::string quoted_bytes(std::string_view bytes) {
  std::string text = "\"";
  for (const char byte : bytes) {
    const bool is_plain = byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
    text += is_plain ? std::string(1, byte) : fmt::format("\\{:03o}", static_cast<unsigned char>(byte));
  }
  return text + '"';
}

std::string chunk_prefix(int stream) { return fmt::format("chunk_{}_0_", stream); }

}  // namespace

std::string ChunkFolder::chunks() const { return join_path(path, chunks_folder); }

bool ChunkFolder::is_done() const { return file_exists(access.to_read(join_path(path, done_file))); }

void ChunkFolder::check_has_not_failed() const {
  const std::string report = access.to_read(join_path(path, error_file));
  if (file_exists(report)) throw Aborted("writing the snapshot '{}' failed: {}", path, read_file(report));
}

std::vector<std::string> ChunkFolder::names() const {
  std::vector<std::string> names = list_folder(access.to_read(chunks()));
  std::erase_if(names, [](const std::string& name) { return name.ends_with(".tmp"); });
  std::ranges::sort(names, {}, [](const std::string& name) {
    const std::vector<std::string_view> parts = split_text(name, '_');
    const auto as_number = [&](size_t i) {
      return i < parts.size() ? std::pair(parts[i].size(), parts[i]) : std::pair<size_t, std::string_view>();
    };
    return std::tuple(as_number(2), as_number(1), std::string_view(name));
  });
  return names;
}

ChunkWriter::ChunkWriter(ChunkFolder folder, Options options)
    : folder_(std::move(folder)), options_(std::move(options)) {
  const std::string metadata_path = path_to_write(metadata_file);
  folder_.check_has_not_failed();
  // The comment tells this job's other writers from what a job of another size, or another program, has left.
  const std::string heading = fmt::format("# Parts: {}\n", options_.stream_count);
  const auto is_mine = [prefix = chunk_prefix(options_.stream)](const std::string& name) {
    return name.starts_with(prefix);
  };
  if ((file_exists(metadata_path) && !read_file(metadata_path).starts_with(heading)) ||
      std::ranges::any_of(folder_.names(), is_mine)) {
    throw AlreadyExists("'{}' holds a snapshot, or a part of one. Remove it, or use another path.", folder_.path);
  }
  create_folders(path_to_write(chunks_folder));
  write_durably(metadata_file,
                fmt::format("{}element_spec: {}\ncompression: {}\n", heading, quoted_bytes(options_.element_spec),
                            quoted_bytes(options_.format.compression_name())));
}

std::string ChunkWriter::path_to_write(std::string_view name) const {
  return folder_.access.to_write(join_path(folder_.path, name));
}

std::string ChunkWriter::draft_path() const { return path_to_write(chunk_prefix(options_.stream) + "unfinished"); }

void ChunkWriter::publish_draft(std::string_view name) const {
  const std::string draft = draft_path();
  const std::string path = path_to_write(name);
  flush_to_disk(draft);
  if (std::rename(draft.c_str(), path.c_str()) != 0) {
    throw Unknown("cannot move '{}' to '{}': {}", draft, path, std::generic_category().message(errno));
  }
  flush_to_disk(folder_of(path));
}

// The temporary file of `write_file` is named after the process's id, which ranks on other machines may have too.
void ChunkWriter::write_durably(std::string_view name, std::string_view contents) const {
  write_file(draft_path(), {contents});
  publish_draft(name);
}

void ChunkWriter::write_chunk(const Source& elements, Context& context) const {
  ElementWriter file(draft_path(), options_.format);
  Stream stream(elements, context);
  int64_t count = 0;
  for (Element element; stream.next(context, element); ++count) file.write(element);
  file.close();
  publish_draft(fmt::format("{}/{}{}", chunks_folder, chunk_prefix(options_.stream), count));
}

void ChunkWriter::write_all(const Source& elements, Context& context) const {
  try {
    write_chunk(elements, context);
  } catch (const Error& error) {
    // Readers would otherwise wait for ever.
    write_durably(error_file, fmt::format("code: {}\nmessage: {}\n", static_cast<int>(error.code()),
                                          quoted_bytes(error.message())));
    throw;
  }
  if (std::ssize(folder_.names()) == options_.stream_count) write_durably(done_file, "");
}

}  // namespace runnel::datasets
