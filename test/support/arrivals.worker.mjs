// Forwards TCP from a thread of its own, and counts the requests that go up and the responses that come down.
import { connect, createServer } from 'node:net';
import { parentPort, workerData } from 'node:worker_threads';

const { port, counts } = workerData;
const count = (index, text) => (bytes) => Atomics.add(counts, index, bytes.toString('latin1').split(text).length - 1);
const server = createServer((client) => {
  const upstream = connect(port, '127.0.0.1');
  client.on('data', count(0, 'message/ohttp-req')).on('error', () => upstream.destroy());
  upstream.on('data', count(1, 'message/ohttp-res')).on('error', () => client.destroy());
  client.pipe(upstream).pipe(client);
}).listen(0, '127.0.0.1', () => parentPort.postMessage(server.address().port));
