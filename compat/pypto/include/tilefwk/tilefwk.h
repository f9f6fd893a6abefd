// PyPTO's C++ dialect, recorded as a Kernwright kernel. See docs/pypto.md.
#pragma once

// Operator files count on these.
#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <iostream>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "kernwright/pypto/control_flow.h"
#include "kernwright/pypto/hints.h"
#include "kernwright/pypto/host.h"
#include "kernwright/pypto/operations.h"
#include "kernwright/pypto/support.h"
