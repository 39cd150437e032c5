#include "kassay/golden/hdf5/links.h"

#include <fmt/core.h>

#include <set>
#include <utility>
#include <vector>

#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::hdf5 {
namespace {

constexpr int kDeepest = 256;

template <class Info>
herr_t collect_name(hid_t /*object*/, const char* name, const Info* /*info*/, void* names) {
  static_cast<std::vector<std::string>*>(names)->emplace_back(name);
  return 0;
}

bool is_hard_link(hid_t group, const std::string& path, hid_t access) {
  H5L_info_t link{};
  checked(H5Lget_info(group, path.c_str(), &link, access));
  return link.type == H5L_TYPE_HARD;
}

void describe(hid_t object, Node& node) {
  hobj_ref_t address = 0;
  checked(H5Rcreate(&address, object, ".", H5R_OBJECT, -1));
  node.identity = address;
  node.kind = H5Iget_type(object) == H5I_GROUP ? Node::Kind::Group : Node::Kind::Array;
  checked(H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect_name<H5A_info_t>,
                      &node.attributes));
}

}  // namespace

std::vector<std::string> link_names(hid_t group) {
  const Lock lock;
  std::vector<std::string> names;
  checked(H5Literate(group, H5_INDEX_NAME, H5_ITER_INC, nullptr, collect_name<H5L_info_t>, &names));
  return names;
}

Handle Links::access_list(hid_t kind) const {
  const Lock lock;
  Handle list(H5Pcreate(kind));
  const auto refuse = [](const char*, const char*, const char*, const char*, unsigned*, hid_t,
                         void* met) -> herr_t {
    *static_cast<bool*>(met) = true;
    return -1;
  };
  checked(H5Pset_elink_cb(list, refuse, &met_external_link_));
  return list;
}

bool Links::exists(hid_t group, const std::string& name) const {
  const Lock lock;
  return checked(H5Lexists(group, name.c_str(), link_access_)) > 0;
}

Handle Links::try_open(hid_t group, const std::string& path, Node& node) const {
  const hid_t object = H5Oopen(group, path.c_str(), link_access_);
  if (object >= 0) return Handle(object);
  const hid_t errors = H5Eget_current_stack();
  if (std::exchange(met_external_link_, false)) {
    node.kind = Node::Kind::ExternalLink;
  } else if (!is_hard_link(group, path, link_access_)) {
    node.kind = Node::Kind::BrokenLink;
  } else {
    H5Eset_current_stack(errors);
    throw_error();
  }
  H5Eclose_stack(errors);
  return {};
}

Handle Links::open(hid_t group, const std::string& path) const {
  const Lock lock;
  Node link;
  Handle object = try_open(group, path, link);
  if (link.is_unread_link()) throw InputError(link.link_fault());
  return object;
}

// Each group is entered once, under a name of its own, so that no circle of links goes on for ever. Under any
// other name, only what a case needs is listed: its folders and their tensors.
struct Links::Walk {
  const Links& links;
  bool skip_expected;
  std::set<std::uint64_t> entered;

  void enter(hid_t group, Node& parent, int depth, bool first_time) {
    if (depth > kDeepest)
      throw InputError(fmt::format("its groups are nested past the limit of {} levels", kDeepest));
    for (const std::string& name : link_names(group)) {
      if (skip_expected && parent.is_case && name == "expected") continue;
      Node& node =
          parent.children.emplace_back(Node{parent.path.empty() ? name : parent.path + "/" + name, name});
      bool is_hard = false;
      const Handle object = open(group, node, is_hard);
      if (node.kind != Node::Kind::Group) continue;
      node.is_case = first_time && is_hard && contains(node.attributes, "op");
      if (first_time && is_hard && entered.insert(node.identity).second) {
        enter(object, node, depth + 1, true);
      } else if (node.is_folder() ? first_time || !parent.is_folder() : first_time) {
        enter(object, node, depth + 1, false);
      }
    }
  }

  Handle open(hid_t group, Node& node, bool& is_hard) const {
    const Lock lock;
    Handle object = links.try_open(group, node.name, node);
    if (node.is_unread_link()) return object;
    is_hard = is_hard_link(group, node.name, links.link_access_);
    describe(object, node);
    return object;
  }
};

Node Links::outline(hid_t file, bool skip_expected) const {
  const Handle group = open(file, "/");
  Node root;
  {
    const Lock lock;
    describe(group, root);
  }
  root.is_case = contains(root.attributes, "op");
  Walk{*this, skip_expected, {root.identity}}.enter(group, root, 0, true);
  return root;
}

}  // namespace kassay::hdf5
