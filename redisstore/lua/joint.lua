-- This file decides a call that has several ops or a ban: the twin of memory.Take.

-- Reports whether op's refusal earns it a ban. The record is that of its ban, or false.
local function earnsBan(op, refusal, record)
  if not (refusal and refusal.used) then return false end
  local final = refusal.used - (refusal.back and refusal.back.all or 0)
  local offends = op.need > 0 and op.need <= op.burst and op.need > op.burst - final
  if offends and record then -- A key earns no second ban unless it has been charged since the first.
    local banAt, banLength = unpack('<dd', record, 3)
    return refusal.storedAt >= banAt + banLength
  end
  return offends
end

-- Looks at the ban of op, and starts it if it is earned. The record goes to the reply at slot r.
-- It reports whether a ban was running.
local function applyBan(op, refusal, r)
  local ban = op.ban
  ban.key = keys[op.place + 2]
  local record, isBanned = decideCounts(ban, ban.capacity, 0)
  local length = not isBanned and earnsBan(op, refusal, record) and ban.capacity or 0
  if op.isLate then length = not isBanned and op.cost or 0 end -- It was earned during an outage, and this is left.
  if length > 0 then
    decideCounts(ban, ban.capacity, length)
    ttls[ban.key] = math.max(ttls[ban.key], lifeOf(op.key))
  end
  reply[r], reply[r + 1] = record or ABSENT, length > 0 and YES or NO
  return isBanned
end

-- Looks at each op, and if all pass charges them. Their keys begin at place, and their records at slot r.
-- It returns the next place and slot.
function decideJointly(first, place, r)
  local op, passed = first, true
  while op do
    op.key, op.place, op.slot = keys[place], place, r
    local refusal = decide(op, op.need, false, r)
    op.isRefused = op.ban and applyBan(op, refusal, r + 2) or refusal
    if op.isRefused then
      -- Even an optional op stops a call whose calendar missed, as the client sends that again.
      local version, fault = string.byte(reply[r], 1, 2)
      if not op.isOptional or version == 0 and fault == FAULT_CALENDAR then passed = false end
    end
    place, r = place + (op.ban and 3 or 2), r + (op.ban and 4 or 2)
    op = op.next
  end

  if passed and first.verb == TAKE then op = first end
  while op do
    if not op.isRefused then decide(op, op.cost, true, op.slot) end -- The earlier ops' charges are in the state by now.
    op = op.next
  end
  return place, r
end
