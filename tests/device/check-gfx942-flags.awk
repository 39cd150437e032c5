# Reads gfx942 disassembly. Every kernel that signals other ranks must have both sequences that LLVM's memory
# model (AMDGPUUsage, GFX942) gives for the system scope, and no access at that scope outside them:
#   release: buffer_wbl2 sc0 sc1, s_waitcnt vmcnt(0), the store
#   acquire: the load, s_waitcnt vmcnt(0), buffer_inv sc0 sc1

function complain(what) {
  print kernel ": " what
  ++faults
}

function end_kernel() {
  if (!signals) return
  ++kernels
  if (acquire) complain("a flag is loaded, and the cache never invalidated")
  if (!releases || !acquires) complain("it has no release or no acquire")
}

/^[0-9a-f]+ <.*>:$/ {
  end_kernel()
  kernel = $2
  signals = kernel ~ /all_reduce|meet/
  release = acquire = ""
  releases = acquires = 0
}
!signals { next }

{ system_scope = / sc0 sc1/ }
$1 == "buffer_wbl2" && system_scope { release = "written back" }
$1 == "s_waitcnt" && /vmcnt\(0\)/ {
  if (release) release = "waited"
  if (acquire) acquire = "waited"
}
$1 == "buffer_inv" && system_scope {
  if (acquire == "loaded") complain("the cache is invalidated before the flag has arrived")
  acquires += acquire == "waited"
  acquire = ""
}
$1 ~ /^(flat|global)_(load|store|atomic)/ {
  if (acquire) complain("memory is used between the load of a flag and the invalidation")
  acquire = system_scope && $1 ~ /_load/ ? "loaded" : ""
  if ($1 ~ /_load/) next
  if (system_scope && release != "waited") complain("a flag is stored with no wait for the write-back")
  releases += system_scope
  release = ""
}

END {
  end_kernel()
  print kernels + 0 " kernels that signal, " faults + 0 " faults in their order"
  exit !kernels || faults
}
