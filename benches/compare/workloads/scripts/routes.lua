-- Builds road maps and finds the route to every town, breadth first.
math.randomseed(1)
local letters = 0
for _ = 1, 3 do
  local towns = {}
  for i = 1, 25000 do towns[i] = { name = "town" .. i, roads = {} } end
  for _, town in ipairs(towns) do
    for i = 1, math.random(2, 5) do town.roads[i] = { to = towns[math.random(#towns)] } end
  end
  local queue, routes = { towns[1] }, { [towns[1]] = towns[1].name }
  for _, town in ipairs(queue) do
    for _, road in ipairs(town.roads) do
      if not routes[road.to] then
        routes[road.to] = routes[town] .. " > " .. road.to.name
        queue[#queue + 1] = road.to
        letters = letters + #routes[road.to]:upper()
      end
    end
  end
end
print(letters)
