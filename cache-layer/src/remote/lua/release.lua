-- Frees the lease, if it is still the caller's, and leaves the record as it is.
local token, events, inbox, message = unpack(ARGV)
local entry = read()
if entry.token ~= token then return 0 end

-- A shared token only runs out, so that the other loads can still store with it.
local shared = entry.waiters:find('+', 1, true)
write({ token = shared and token, ends = 0, waiters = ' +', record = entry.record }, 'KEEPTTL')
wake(entry.waiters, events, inbox, message)
return 1
