-- The part of Redis's struct library that the script uses, for a server that lacks it, as miniredis
-- does. No other server is sent this file. A layout is '<' and then B for a byte, I for an unsigned
-- number of 32 bits, or d for a double.
local struct = {}
do
  local WIDTHS, SIGN, MAX_EXPONENT, BIAS = { B = 1, I = 4, d = 8 }, 2 ^ 31, 2047, 1075

  local function packWord(n)
    return string.char(n % 256, math.floor(n / 2 ^ 8) % 256, math.floor(n / 2 ^ 16) % 256, math.floor(n / 2 ^ 24))
  end

  local function unpackWord(text, pos)
    local a, b, c, d = string.byte(text, pos, pos + 3)
    return a + b * 2 ^ 8 + c * 2 ^ 16 + d * 2 ^ 24
  end

  -- The script stores only finite numbers, and none that is too small to be normal.
  local function packDouble(n)
    if n == 0 then return string.rep('\0', 8) end
    local fraction, exponent = math.frexp(math.abs(n))
    local mantissa = fraction * 2 ^ 53 - 2 ^ 52
    local high = (n < 0 and SIGN or 0) + (exponent - 53 + BIAS) * 2 ^ 20 + math.floor(mantissa / 2 ^ 32)
    return packWord(mantissa % 2 ^ 32) .. packWord(high)
  end

  -- A damaged value can hold any bits. Infinity is read as not a number, which fails the same checks.
  local function unpackDouble(text, pos)
    local high = unpackWord(text, pos + 4)
    local exponent, mantissa = math.floor(high % SIGN / 2 ^ 20), high % 2 ^ 20 * 2 ^ 32 + unpackWord(text, pos)
    if exponent == MAX_EXPONENT then return 0 / 0 end
    local n = math.ldexp(exponent > 0 and mantissa + 2 ^ 52 or mantissa * 2, exponent - BIAS)
    return high >= SIGN and -n or n
  end

  function struct.pack(layout, ...)
    local parts = { ... }
    for i = 1, #layout - 1 do
      local code = string.sub(layout, i + 1, i + 1)
      parts[i] = (code == 'd' and packDouble or code == 'I' and packWord or string.char)(parts[i])
    end
    return table.concat(parts, '', 1, #layout - 1)
  end

  -- Returns the numbers from pos on, and then the position after them.
  function struct.unpack(layout, text, pos)
    local numbers = {}
    pos = pos or 1
    for i = 1, #layout - 1 do
      local code = string.sub(layout, i + 1, i + 1)
      if pos + WIDTHS[code] - 1 > #text then error('data string too short') end
      numbers[i] = (code == 'd' and unpackDouble or code == 'I' and unpackWord or string.byte)(text, pos)
      pos = pos + WIDTHS[code]
    end
    numbers[#layout] = pos
    return unpack(numbers)
  end
end

