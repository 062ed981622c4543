// Where native work that is under way learns that its job should stop.
#pragma once

namespace transom {

// Throws if the launch that this thread works on should stop. It takes some nanoseconds, and long
// loops call it about every millisecond. Other code may run on the thread meanwhile, so AMX's
// registers do not outlast it.
void checkpoint();

}  // namespace transom
