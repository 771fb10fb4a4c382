-- Each kind of state has these two steps. The fields of an op are listed in input.lua.
--
--   decide(op, need, cost)  charges cost, which may be 0, if need fits. It returns the record of the
--                           state before that. Then comes a refusal, or else nil and the stamp of a
--                           charge that is open or may get a mark, and for a fixed window its start.
--   adjust(op)              changes a charge. It returns the record of the state after that, and
--                           whether the key could be read.
--
-- A refusal has the units that are used, the time storedAt of the state as it was stored, and perhaps
-- back: what the key's open charges would give back. For a key that cannot be read, it is empty and
-- the record is that of a fault.

-- These are set by files that some scripts lack.
local decideCounts, adjustCounts, decideLog, adjustLog, closeLog, decideInFlight, adjustInFlight, decideJointly, change

-- Returns the record that says why value, which Redis gave for a state, is none.
local function faultOf(value)
  if type(value) == 'table' and not string.find(value.err, 'WRONGTYPE') then
    error(value) -- It is the server's own trouble.
  end
  local version = type(value) == 'string' and (string.byte(value) or 0)
  local fault = not version and FAULT_TYPE or version > 1 and version < 9 and FAULT_NEWER or FAULT_DAMAGED
  return pack(STATE, 0, fault, 0, 0, 0, 0)
end
