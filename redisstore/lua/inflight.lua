-- Units in flight: a header, and then a lease for each process that holds some. A lease that is not
-- renewed runs out, by the Redis server's clock. The receipt of a charge is its order.
-- newInFlight returns the step for the process that sent the batch.
local function newInFlight(holder, leaseTime)
  local HEADER, HEADER_BYTES, LEASE, LEASE_BYTES = '<BBd', 10, '<dddd', 32

  return function(key, _, quota, _, _, _, now, _, verb, capacity, need, cost)
    local value = states[key]
    if value == nil then value = pcallRedis('GET', key) end
    local chargedAt, used, others, lastEnd = now, 0, {}, 0
    -- A charge from before the lease's birth has gone with a reset, or with an earlier lease.
    local own = { units = 0, birth = order }
    if value then
      if type(value) ~= 'string' or #value % LEASE_BYTES ~= HEADER_BYTES then return faultOf(value) end
      local version, kind
      version, kind, chargedAt = unpack(HEADER, value)
      if version ~= VERSION or kind ~= IN_FLIGHT then return faultOf(value) end
      for pos = HEADER_BYTES + 1, #value, LEASE_BYTES do
        local whose, units, birth, ends = unpack(LEASE, value, pos)
        if not (units % 1 == 0 and units > 0 and units <= 1e15 and ends < EXACT) then return faultOf(value) end
        if ends > serverNow then
          used = used + units
          if whose == holder then
            own.units, own.birth = units, birth
          else
            others[#others + 1], lastEnd = string.sub(value, pos, pos + LEASE_BYTES - 1), math.max(lastEnd, ends)
          end
        end
      end
    end

    local fits, before = capacity > 0 and need <= capacity - used, own.units
    if verb == TAKE and fits and cost > 0 then
      own.units, chargedAt = own.units + cost, now
    elseif verb == RENEW and isLate then
      own.units, own.birth = cost, 0
    elseif verb == ADJUST and cost > 0 then
      own.units, own.birth = own.units + math.min(cost, math.max(capacity - used, 0)), isLate and 0 or own.birth
    elseif verb == ADJUST and need >= own.birth then
      own.units = math.max(own.units + cost, 0)
    end
    if own.units ~= before or verb == RENEW and own.units > 0 then
      if own.units > 0 then
        lastEnd = serverNow + leaseTime
        others[#others + 1] = pack(LEASE, holder, own.units, own.birth, lastEnd)
      end
      states[key] = #others > 0 and pack(HEADER, VERSION, IN_FLIGHT, chargedAt) .. table.concat(others)
      ttls[key] = lastEnd - serverNow
    end
    return pack(STATE, VERSION, IN_FLIGHT, now, used, 0, math.max(quota, 1)), fits, used, chargedAt
  end
end
