// The graph's layout. Steps run down the page, and edges run between them in lanes.
//
// A lane carries the list of steps that it has yet to reach. Two lanes with the same list join,
// so any fan-in or fan-out takes one lane, and following a line down never finds a false edge.

const MAX_LANES = 14; // past this an edge is drawn as a stub at each end

// For each step: its `lane`; `taps`, the lanes that feed it; `down`, where each lane that goes on
// lies at the row's foot (or -1); `above`, the lanes that pass it; and its stubs.
export function layOut(parents) {
  const children = parents.map(() => []);
  parents.forEach((places, child) => places.forEach((place) => children[place].push(child)));
  const listOf = sharedLists();
  const lanes = [];
  const stubbed = new Set();
  return parents.map((_, place) => {
    const taps = [];
    lanes.forEach((list, lane) => {
      if (list?.head !== place) return;
      taps.push(lane);
      lanes[lane] = list.rest;
    });
    const above = lanes.flatMap((list, lane) => (list ? [lane] : []));
    const lane = taps.find((tap) => !lanes[tap]) ?? freeLane(lanes);
    lanes[lane] = listOf(children[place]);
    const down = lanes.map((list) => (list ? lanes.indexOf(list) : -1));
    const stubOut = down[lane] >= MAX_LANES;
    if (stubOut) {
      children[place].forEach((child) => stubbed.add(child));
      down[lane] = -1;
    }
    down.forEach((to, from) => to === from || (lanes[from] = null));
    return { lane, taps, above, down, stubOut, stubIn: stubbed.has(place) };
  });
}

// Equal lists are one object, so that comparing two lanes takes one step.
function sharedLists() {
  const known = new Map();
  return (places) =>
    places.reduceRight((rest, head) => {
      const key = `${head} ${rest?.serial}`;
      if (!known.has(key)) known.set(key, { head, rest, serial: known.size });
      return known.get(key);
    }, null);
}

function freeLane(lanes) {
  const lane = lanes.findIndex((list) => !list);
  return lane < 0 ? lanes.length : lane;
}

// A shortest path to `dest` from each source that has one, as lists of places.
export function pathsTo(parents, sources, dest) {
  const earliest = sources.reduce((a, b) => Math.min(a, b), dest);
  const onward = new Map([[dest, null]]);
  for (const place of onward.keys()) {
    for (const parent of parents[place]) {
      if (parent >= earliest && !onward.has(parent)) onward.set(parent, place);
    }
  }
  return sources.map((source) => {
    const path = [];
    for (let at = source; onward.has(at); at = onward.get(at)) path.push(at);
    return path;
  });
}

// The pieces of line that the paths run along, as a set of names for each row.
export function piecesOf(layout, paths) {
  const lit = new Map();
  const light = (place, piece) => lit.set(place, (lit.get(place) ?? new Set()).add(piece));
  for (const path of paths) {
    for (let step = 1; step < path.length; step++) {
      const [from, to] = [path[step - 1], path[step]];
      if (layout[from].stubOut) {
        light(from, "stubOut");
        light(to, "stubIn");
        continue;
      }
      let lane = layout[from].lane;
      for (let place = from; place < to; place++) {
        if (place > from) light(place, `above${lane}`);
        light(place, `down${lane}`);
        lane = layout[place].down[lane];
      }
      light(to, `tap${lane}`);
    }
  }
  return lit;
}
