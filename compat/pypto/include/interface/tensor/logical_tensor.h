#pragma once

#include "tilefwk/tilefwk.h"
