#include "kassay/golden/hdf5/slab_cache.h"

#include <malloc.h>

#include <cstring>

namespace kassay {

Tensor SlabCache::tensor(const TensorType& type, Load load) {
  const std::scoped_lock lock(mutex_);
  // Neighbouring blocks ask for the same slab at once. One of them loads it while the others wait.
  const auto loading = std::make_shared<std::mutex>();
  return {type,
          [cache = shared_from_this(), number = tensors_++, slabs = Slabs(type.shape), load = std::move(load),
           loading, width = bytes_of(type.dtype)](Index first, Index count, std::byte* bits) {
            slabs.for_each_part({first, first + count}, [&](Index slab, Span part) {
              auto bytes = cache->find({number, slab});
              if (!bytes) {
                const std::scoped_lock alone(*loading);
                bytes = cache->find({number, slab});
                if (!bytes) bytes = cache->keep({number, slab}, load(slabs, slab));
              }
              std::memcpy(bits + (part.begin - first) * width,
                          bytes->data() + (part.begin - slabs.span(slab).begin) * width,
                          (part.end - part.begin) * width);
            });
          }};
}

std::shared_ptr<const SlabCache::Bytes> SlabCache::find(Key key) {
  const std::scoped_lock lock(mutex_);
  const auto place = places_.find(key);
  if (place == places_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, place->second);
  return place->second->bytes;
}

std::shared_ptr<const SlabCache::Bytes> SlabCache::keep(Key key, Bytes bytes) {
  const std::scoped_lock lock(mutex_);
  bytes_ += bytes.size();
  while (bytes_ > most_bytes_ && !entries_.empty()) {
    bytes_ -= entries_.back().bytes->size();
    dropped_ += entries_.back().bytes->size();
    places_.erase(entries_.back().key);
    entries_.pop_back();
  }
  // malloc keeps what is freed for the thread that took it, so each thread could come to hold a whole cache.
  if (dropped_ > most_bytes_ / 4) {
    malloc_trim(0);
    dropped_ = 0;
  }
  entries_.push_front({key, std::make_shared<const Bytes>(std::move(bytes))});
  places_[key] = entries_.begin();
  return entries_.front().bytes;
}

}  // namespace kassay
