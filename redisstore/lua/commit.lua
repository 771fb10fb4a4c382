-- This file ends a batch: it writes the states that have changed, and keeps the reply.

local lastTTL, millis -- Most keys of a batch last equally long.
for key, value in pairs(states) do
  if value then
    if ttls[key] ~= lastTTL then
      lastTTL = ttls[key]
      millis = format('%d', math.ceil(lastTTL / 1000))
      if lastTTL > longestTTL then longestTTL = lastTTL end
    end
    call('PSETEX', key, millis, value)
  else
    call('DEL', key)
    longestTTL = math.max(longestTTL, 30e6)
  end
end

-- Once all that the batch's takes wrote has expired, nothing is left of them to undo.
local text = table.concat(reply)
if mode % ONLY_IF_RUN == MUST_WRITE then
  -- A trial uses every command that a batch may. One that is refused halfway through a batch undoes nothing.
  call('PSETEX', keys[1], '1000', text)
  call('SETRANGE', keys[1], '0', call('GETRANGE', keys[1], '0', '0'))
  call('PEXPIRE', keys[1], format('%d', call('PTTL', keys[1])))
  call('MGET', keys[1])
  call('DEL', keys[1])
  longestTTL = 1e6
end
if longestTTL >= REPLY_KEPT then
  call('PSETEX', keys[1], REPLY_KEPT_MILLIS, text)
elseif longestTTL > 0 then
  call('PSETEX', keys[1], longestTTL == lastTTL and millis or format('%d', math.ceil(longestTTL / 1000)), text)
end
return text
