// A byte that chooses the layout, then an Example or a SequenceExample.
#include "records/label_rows.hpp"
#include "target.hpp"

namespace tonearm {

void examine(Bytes input) {
  if (input.empty())
    return;
  Buffer buffer, scratch;
  const size_t size = input.size() - 1;
  const Bytes payload(
      static_cast<uint8_t *>(std::memcpy(buffer.reserve(size), input.data() + 1, size)), size);
  LabelRows labels({"a"}, {"h"});
  labels.add(payload);
  Example example;
  example.parse_lists(input.subspan(1));
  for (const Example::Entry &entry : example.entries())
    example.steps(entry);
  example.parse(input.subspan(1));
  for (const Example::Entry &entry : example.entries())
    example.get(entry);
  Example row;
  const std::vector<std::string> rows = labels.distinct_rows();
  row.parse(as_bytes(rows.at(0)));
  for (const std::string &key : labels.keys())
    require(row.get(key).count() == example.get(key).count());

  const int choice = input[0];
  const Layout layout{"image",
                      "format",
                      true,
                      {Number(choice % 10), PixelOrder(choice / 10 % 3)},
                      {{{"h"}, {"w"}, {"c"}}},
                      Wrapping(choice / 30 % 3),
                      choice % 7 ? "" : "dtype",
                      pixel_options(uint8_t(size))};
  NoCallbacks callbacks;
  InputImage image({choice < 128 ? 3 : 1}, callbacks);
  example.parse(payload);
  OwnedRecord copy;
  CopyingRecord copying(example, copy);
  open_image(layout, copying, image, scratch);
  sum_of(image.whole());
}

} // namespace tonearm
