#pragma once

namespace runnel {

/// Whether an `OpRecorder` is watching this thread's eager ops.
bool is_recording();

}  // namespace runnel
