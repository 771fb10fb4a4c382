-- Returns for how much longer the state at key is kept, or 0 if there is none.
local function lifeOf(key)
  if closeLog then closeLog() end
  if states[key] ~= nil then
    return states[key] and ttls[key] or 0
  end
  return math.max(call('PTTL', key), 0) * 1000
end
