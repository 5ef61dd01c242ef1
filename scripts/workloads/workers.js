// Buffers, compression and hashing on worker threads, all of which allocate outside V8's own heap.
const { Worker, isMainThread, parentPort, workerData } = require("worker_threads");
const crypto = require("crypto");
const zlib = require("zlib");

if (isMainThread) {
  const start = (seed) =>
    new Promise((resolve, reject) => {
      new Worker(__filename, { workerData: seed }).on("message", resolve).on("error", reject);
    });
  Promise.all([1, 2, 3, 4].map(start)).then((digests) => console.log(digests.join("\n")));
} else {
  const hash = crypto.createHash("sha256");
  for (let round = 0; round < 400; round++) {
    const rows = Array.from({ length: round * 5 }, (_, i) => ({ id: i * workerData, name: `row ${i}` }));
    hash.update(zlib.inflateSync(zlib.deflateSync(JSON.stringify(rows))));
    hash.update(Buffer.alloc(round * 1000, round));
  }
  parentPort.postMessage(hash.digest("hex"));
}
