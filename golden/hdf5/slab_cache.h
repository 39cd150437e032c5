// The slabs read last, so that an oracle's small and scattered reads stay fast in bounded memory.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "kassay/golden/hdf5/slabs.h"

namespace kassay {

class SlabCache : public std::enable_shared_from_this<SlabCache> {
 public:
  using Bytes = std::vector<std::byte>;
  using Load = std::function<Bytes(const Slabs&, Index slab)>;

  explicit SlabCache(std::size_t most_bytes = std::size_t{256} << 20) : most_bytes_(most_bytes) {}

  // A tensor that is loaded as it is read. It keeps the cache alive.
  Tensor tensor(const TensorType& type, Load load);

 private:
  using Key = std::pair<Index, Index>;  // tensor and slab
  struct Entry {
    Key key;
    std::shared_ptr<const Bytes> bytes;
  };

  std::shared_ptr<const Bytes> find(Key key);
  std::shared_ptr<const Bytes> keep(Key key, Bytes bytes);

  std::mutex mutex_;
  std::list<Entry> entries_;  // the last used first
  std::map<Key, std::list<Entry>::iterator> places_;
  std::size_t most_bytes_, bytes_ = 0, dropped_ = 0;
  Index tensors_ = 0;
};

}  // namespace kassay
