// The libjpeg-turbo in use may be older than the one that tonearm was built with, since a package
// that was imported first, such as torchvision, can bring its own under the same name.
#pragma once

namespace tonearm {

// Whether it is 2.1 or later. Earlier versions decode a window wrongly, or not at all.
bool libjpeg_is_recent();

} // namespace tonearm
