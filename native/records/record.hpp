// A record as the loader sees it, whatever container it came from.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "base/buffer.hpp"
#include "base/bytes.hpp"

namespace tonearm {

// The numbers are those of the fields of tf.train.Feature.
enum class Kind : uint8_t { none = 0, bytes = 1, floats = 2, ints = 3 };

struct Feature {
  Kind kind = Kind::none;
  std::vector<Bytes> strings;
  std::vector<float> floats;
  std::vector<int64_t> ints;

  size_t count() const { return strings.size() + floats.size() + ints.size(); }
  void reset(Kind new_kind) {
    kind = new_kind;
    strings.clear();
    floats.clear();
    ints.clear();
  }
};

class Record {
public:
  // Valid until the next call, though the bytes of its strings last as long as the record does.
  // A missing key has no kind.
  virtual const Feature &get(std::string_view key) = 0;

protected:
  ~Record() = default;
};

// Features with memory of their own. Once it is filled, threads may share it.
class OwnedRecord final : public Record {
public:
  const Feature &get(std::string_view key) override;
  const Feature *find(std::string_view key) const;
  const Feature &add(std::string_view key, const Feature &feature);
  void clear() { entries_.clear(); }
  std::vector<std::string> keys() const;
  size_t bytes() const;

private:
  struct Entry {
    std::string key;
    Feature feature;
    // Kernels read raw pixels where they lie, which must be in a Buffer.
    Buffer strings;
  };

  std::deque<Entry> entries_;
};

// Passes on the features of `from`, and leaves in `into` a copy of each that was asked for.
class CopyingRecord final : public Record {
public:
  CopyingRecord(Record &from, OwnedRecord &into) : from_(from), into_(into) {}

  const Feature &get(std::string_view key) override {
    const Feature *known = into_.find(key);
    return known ? *known : into_.add(key, from_.get(key));
  }

private:
  Record &from_;
  OwnedRecord &into_;
};

} // namespace tonearm
