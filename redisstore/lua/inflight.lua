-- Units in flight: a header, and then a lease for each process that holds some. A lease that is not
-- renewed runs out, by the Redis server's clock. The receipt of a charge is its order.
do
  local HEADER, HEADER_BYTES, LEASE, LEASE_BYTES = '<BBd', 10, '<dddd', 32

  -- Returns the state of op's key, or else nil and a fault. It has the units that are used, the time
  -- of the last charge, the other processes' leases as they are stored, and when the last of those ends.
  -- This process's lease has its own units, and the order of its birth. A charge from before that has
  -- gone with a reset, or with an earlier lease.
  local function loadLeases(op)
    local value = states[op.key]
    if value == nil then value = pcallRedis('GET', op.key) end
    local s = { used = 0, chargedAt = op.now, others = {}, lastEnd = 0, own = 0, birth = serverNow + math.floor(op.place / 2) }
    if not value then return s end
    if type(value) ~= 'string' or #value % LEASE_BYTES ~= HEADER_BYTES then return nil, faultOf(value) end
    local version, kind
    version, kind, s.chargedAt = unpack(HEADER, value)
    if version ~= VERSION or kind ~= IN_FLIGHT then return nil, faultOf(value) end
    for pos = HEADER_BYTES + 1, #value, LEASE_BYTES do
      local whose, units, birth, ends = unpack(LEASE, value, pos)
      if not (units % 1 == 0 and units > 0 and units <= MAX_DEBT and ends < EXACT) then return nil, faultOf(value) end
      if ends > serverNow then
        s.used = s.used + units
        if whose == holder then
          s.own, s.birth = units, birth
        else
          s.others[#s.others + 1], s.lastEnd = string.sub(value, pos, pos + LEASE_BYTES - 1), math.max(s.lastEnd, ends)
        end
      end
    end
    return s
  end

  -- Stores s, and renews this process's lease.
  local function saveLeases(op, s)
    local leases, lastEnd = table.concat(s.others), s.lastEnd
    if s.own > 0 then
      lastEnd = serverNow + LEASE_TIME
      leases = leases .. pack(LEASE, holder, s.own, s.birth, lastEnd)
    end
    states[op.key], ttls[op.key] = leases ~= '' and pack(HEADER, VERSION, IN_FLIGHT, s.chargedAt) .. leases, lastEnd - serverNow
  end

  local function recordOf(op, s)
    return pack(STATE, VERSION, IN_FLIGHT, op.now, s.used, 0, math.max(op.limit.quota, 1))
  end

  function decideInFlight(op, need, cost)
    local s, fault = loadLeases(op)
    if fault then return fault, {} end
    if op.capacity == 0 or need > op.capacity - s.used then
      return recordOf(op, s), { used = s.used, storedAt = s.chargedAt }
    elseif cost > 0 then
      s.own, s.chargedAt = s.own + cost, op.now
      saveLeases(op, s)
    end
    return recordOf(op, s), nil, cost > 0 and op.isOpen and op.now
  end

  -- It also renews a lease. A late renewal says how many units this process has in flight.
  function adjustInFlight(op)
    local s, fault = loadLeases(op)
    if fault then return fault end
    local before = s.own
    if op.verb == RENEW then
      if op.isLate then s.own, s.birth = op.cost, 0 end
    elseif op.cost > 0 then
      s.own, s.birth = s.own + math.min(op.cost, math.max(op.capacity - s.used, 0)), op.isLate and 0 or s.birth
    elseif op.charge.stamp >= s.birth then
      s.own = math.max(s.own + op.cost, 0)
    end
    if s.own ~= before or op.verb == RENEW and s.own > 0 then saveLeases(op, s) end
    return recordOf(op, s), true
  end
end
