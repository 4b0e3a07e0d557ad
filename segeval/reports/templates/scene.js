// A case's masks and scan, as scenes.py packed them. Indices are plane, row and column, as in the file.
// A region is a sorted list of runs, each [plane, row, start, stop], with stop one past its last column.

async function unpacked(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let n = 0; n < bytes.length; n++) bytes[n] = letters.charCodeAt(n);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

async function unpackScene({ masks, scan }) {
  const scene = await (await unpacked(masks)).json();
  scene.finer = new Map(scene.finer);
  for (const own of [scene, ...scene.finer.values()]) {
    own.labels = new Map(own.labels.map(([label, regions]) => [label, regions.map((region) => region && runsOf(region))]));
    const corners = [own.image.low, own.image.high].map(([plane, row, column]) => [plane, row, column, column + 1]);
    own.box = boxOf([corners, ...[...own.labels.values()].flat().filter(Boolean)]);
  }
  if (scan) {
    const bytes = new Uint8Array(await (await unpacked(scan.greys)).arrayBuffer());
    const greys = new Uint16Array(bytes.length / 2);
    for (let n = 0, grey = 0; n < greys.length; n++) greys[n] = grey = (grey + bytes[n] + 256 * bytes[greys.length + n]) & 65535;
    for (const own of [scene, ...scene.finer.values()]) {
      own.scan = { ...scan, greys, indices: (place) => transformed(scan.fromMasks, transformed(own.toImage, place)) };
    }
  }
  return scene;
}

function runsOf(differences) {
  let run = [0, 0, 0, 0];
  return differences[0].map((_, n) => (run = run.map((value, part) => value + differences[part][n])));
}

// The lowest and the highest indices in some regions, or null if they are empty.
function boxOf(regions) {
  const [low, high] = [[Infinity, Infinity, Infinity], [-Infinity, -Infinity, -Infinity]];
  for (const region of regions) {
    for (const run of region) {
      for (let axis = 0; axis < 3; axis++) {
        low[axis] = Math.min(low[axis], run[axis]);
        high[axis] = Math.max(high[axis], axis < 2 ? run[axis] : run[3] - 1);
      }
    }
  }
  return low[0] === Infinity ? null : { low, high };
}

const transformed = (affine, [i, j, k]) => affine.map((row) => row[0] * i + row[1] * j + row[2] * k + row[3]);

// The voxel at a position in mm, by Cramer's rule.
function voxelAt(affine, position) {
  const determinant = ([[a, b, c], [d, e, f], [g, h, i]]) => a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g);
  const withColumn = (axis) => affine.map((row, n) => row.map((value, column) => (column === axis ? position[n] - row[3] : value)));
  return [0, 1, 2].map((axis) => Math.round(determinant(withColumn(axis)) / determinant(affine)));
}

// Whether a run ends before this place.
const endsBefore = (run, plane, row, column) => (run[0] - plane || run[1] - row || run[3] - column - 0.5) < 0;

function difference(region, other) {
  const left = [];
  let first = 0;
  for (let [plane, row, start, stop] of region) {
    while (first < other.length && endsBefore(other[first], plane, row, start)) first++;
    for (let n = first; other[n]?.[0] === plane && other[n][1] === row && other[n][2] < stop; n++) {
      if (other[n][2] > start) left.push([plane, row, start, other[n][2]]);
      start = other[n][3];
    }
    if (start < stop) left.push([plane, row, start, stop]);
  }
  return left;
}

const union = (region, other) => region.concat(difference(other, region)).sort((a, b) => a[0] - b[0] || a[1] - b[1] || a[2] - b[2]);

// The parts of a region that touch by a face, an edge or a corner.
function components(region) {
  const parents = region.map((_, n) => n);
  function root(n) {
    while (parents[n] !== n) n = parents[n] = parents[parents[n]];
    return n;
  }
  for (const [planes, rows] of [[0, 0], [0, 1], [1, -1], [1, 0], [1, 1]]) {
    let first = 0;
    region.forEach((run, own) => {
      const [plane, row] = [run[0] + planes, run[1] + rows];
      while (first < region.length && endsBefore(region[first], plane, row, run[2] - 1)) first++;
      for (let n = first; region[n]?.[0] === plane && region[n][1] === row && region[n][2] <= run[3]; n++) parents[root(n)] = root(own);
    });
  }
  const parts = new Map();
  region.forEach((run, n) => parts.get(root(n))?.push(run) ?? parts.set(root(n), [run]));
  return [...parts.values()];
}

const voxelCount = (region) => region.reduce((sum, run) => sum + run[3] - run[2], 0);

// The region's voxel nearest to a place, in mm.
function nearestVoxel(region, place, spacing) {
  let [nearest, least] = [null, Infinity];
  for (const [plane, row, start, stop] of region) {
    const column = Math.min(Math.max(Math.round(place[2]), start), stop - 1);
    const gap = ((plane - place[0]) * spacing[0]) ** 2 + ((row - place[1]) * spacing[1]) ** 2 + ((column - place[2]) * spacing[2]) ** 2;
    if (gap < least) [nearest, least] = [[plane, row, column], gap];
  }
  return nearest;
}

// The centroid of a rim lies outside it, so this is the voxel nearest to the centroid.
function centralVoxel(region, spacing) {
  const middle = (run, axis) => (axis < 2 ? run[axis] : (run[2] + run[3] - 1) / 2);
  const voxels = voxelCount(region);
  const centroid = [0, 1, 2].map((axis) => region.reduce((sum, run) => sum + middle(run, axis) * (run[3] - run[2]), 0) / voxels);
  return nearestVoxel(region, centroid, spacing);
}

// The runs in one slice.
function sliceOf(region, axis, index) {
  if (axis < 2) return region.filter((run) => run[axis] === index);
  return region.filter((run) => run[2] <= index && index < run[3]).map(([plane, row]) => [plane, row, index, index + 1]);
}

// The stored grey at indices of the scan, interpolated between its voxels. NaN outside it.
function greyAt({ greys, shape }, i, j, k) {
  const planes = shape[0], rows = shape[1], columns = shape[2];
  if (i < -0.5 || j < -0.5 || k < -0.5 || i > planes - 0.5 || j > rows - 0.5 || k > columns - 0.5) return NaN;
  const plane = i | 0, row = j | 0, column = k | 0;
  const u = i > 0 ? i - plane : 0, v = j > 0 ? j - row : 0, w = k > 0 ? k - column : 0;
  const toPlane = plane + 1 < planes ? rows * columns : 0, toRow = row + 1 < rows ? columns : 0, next = column + 1 < columns ? 1 : 0;
  let grey = 0;
  for (let side = 0, n = (plane * rows + row) * columns + column; side < (u ? 2 : 1); side++, n += toPlane) {
    const upper = greys[n] * (1 - w) + greys[n + next] * w, lower = greys[n + toRow] * (1 - w) + greys[n + toRow + next] * w;
    grey += (side ? u : 1 - u) * (upper * (1 - v) + lower * v);
  }
  return grey;
}
