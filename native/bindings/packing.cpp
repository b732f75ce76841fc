// Work on many loose files in one call, since giving up the GIL for each costs more than the work.
#include "bindings/hook_callbacks.hpp"
#include "codecs/examine.hpp"
#include "codecs/input_image.hpp"
#include "records/file.hpp"

namespace tonearm {
namespace {

// Each result is what `work` gives for that input, or else the text of its failure.
template <typename Work, typename Convert>
nb::list for_each_unlocked(const std::vector<nb::bytes> &inputs, Work work, Convert convert) {
  std::vector<Bytes> views;
  for (const nb::bytes &input : inputs)
    views.push_back(view(input));
  std::vector<decltype(work(Bytes()))> results(views.size());
  std::vector<std::string> problems(views.size());
  {
    const WithoutGil unlocked;
    for (size_t i = 0; i < views.size(); ++i)
      try {
        results[i] = work(views[i]);
      } catch (const std::runtime_error &error) {
        problems[i] = error.what();
      }
  }
  nb::list converted;
  for (size_t i = 0; i < views.size(); ++i)
    converted.append(problems[i].empty() ? convert(std::move(results[i])) : nb::cast(problems[i]));
  return converted;
}

std::vector<uint8_t> read_whole(Bytes path) {
  const File file{std::string(as_text(path))};
  const uint64_t size = file.size();
  if (size > limits::record_bytes)
    throw BadRecord(FailureKind::over_limit, "the file is " + limits::over_record_bytes());
  std::vector<uint8_t> content(size);
  content.resize(file.read(0, content).size());
  return content;
}

nb::list read_files(const std::vector<nb::bytes> &paths) {
  return for_each_unlocked(paths, read_whole, [](std::vector<uint8_t> content) -> nb::object {
    return tonearm::to_python(content);
  });
}

nb::list examine(const std::vector<nb::bytes> &files) {
  Examiner examiner;
  return for_each_unlocked(
      files, [&](Bytes encoded) { return examiner.examine(encoded); },
      [](std::optional<ImageInfo> info) -> nb::object {
        if (!info)
          return nb::none();
        return nb::make_tuple(info->size.height, info->size.width, info->orientation);
      });
}

nb::object to_python(std::optional<ImageHeader> header) {
  if (!header)
    return nb::none();
  return nb::make_tuple(header->size.height, header->size.width, header->orientation,
                        header->channels, header->bits);
}

// Most headers end within the first page, and nearly all within the second read.
std::optional<ImageHeader> header_of_file(Bytes path) {
  const File file{std::string(as_text(path))};
  for (const size_t size : {4 << 10, 256 << 10}) {
    Buffer buffer;
    if (const auto header = read_header(file.read(0, {buffer.reserve(size), size})))
      return header;
  }
  return std::nullopt;
}

nb::list headers_of_files(const std::vector<nb::bytes> &paths) {
  return for_each_unlocked(paths, header_of_file,
                           [](std::optional<ImageHeader> header) { return to_python(header); });
}

nb::object decode(const nb::bytes &file, PixelOptions pixels, nb::handle hooks) {
  const Bytes encoded = view(file);
  HookCallbacks callbacks(hooks);
  InputImage input({}, callbacks);
  {
    const WithoutGil unlocked;
    input.open_encoded(encoded, pixels);
    input.whole();
  }
  return copy_out(input.whole());
}

} // namespace

void bind_packing(nb::module_ &module) {
  module.def("read_files", read_files);
  module.def("examine", examine);
  module.def("decode", decode);
  module.def("header", [](const nb::bytes &file) { return to_python(read_header(view(file))); });
  module.def("headers_of_files", headers_of_files);
}

} // namespace tonearm
