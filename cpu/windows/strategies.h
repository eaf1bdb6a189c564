// The table of the strategies for windows. Each one's own file says when it applies and what it
// costs.
#pragma once

#include "cpu/windows/bytes/shuffle.h"
#include "cpu/windows/bytes/weighted.h"
#include "cpu/windows/separable/dot.h"
#include "cpu/windows/separable/permute.h"
#include "cpu/windows/separable/reduce.h"
#include "cpu/windows/separable/strided.h"
#include "cpu/windows/separable/table.h"
#include "cpu/windows/separable/transposed.h"
#include "cpu/windows/separable/twins.h"
#include "cpu/windows/whole/broadcast.h"
#include "cpu/windows/whole/direct.h"
#include "cpu/windows/whole/lockstep.h"
#include "ffi/maximum.h"

namespace jaxops::cpu {

// In route.cc, since it shares its search for winners with picking them.
bool try_scatter(Device device, const Route& call);
inline constexpr Strategy kScatter{.name = "scatter"};

// The first `Whole` that accepts a call runs all of it. Otherwise each pass gets the row with the
// fewest cycles, or of several, the first.
using Strategies = Table<Whole<kBytes, try_bytes>,          //
                         Whole<kBroadcast, try_broadcast>,  //
                         Whole<kScatter, try_scatter>,      //
                         Whole<kDirect, try_direct>,        //
                         Whole<kLockstep, try_lockstep>,    //
                         Row<kTwins, Twins>,                //
                         Row<kRuns, Runs>,                  //
                         ByteRow<kGroups, Groups>,          //
                         Row<kPermute, Permute>,            //
                         TransposedRow,                     //
                         Row<kDot, Dot>,                    //
                         Row<kStrided, Strided>,            //
                         Row<kReduce, Reduce>,              //
                         ByteRow<kByteShuffle, ByteShuffle>>;

}  // namespace jaxops::cpu
