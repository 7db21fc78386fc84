import { createServer } from 'node:http';
import { decodeResponse, encodeRequest } from '@tacet/shared/bhttp';
import { equalBytes } from '@tacet/shared/bytes';
import { MediaType } from '@tacet/shared/http';
import { ClientKey, decodeKeyList, type KeyConfig } from '@tacet/shared/ohttp';
import { listenOnLoopback } from '../../rig/loopback.ts';
import { type Cell, checkReplies, Sealer } from '../cells.ts';
import { deploy } from '../deployment.ts';
import { floorRow } from '../floor.ts';
import { CLIENTS } from '../load.ts';
import { describeLoad, steadyCost, withFewerIfShed } from '../measure.ts';
import { residentBytes } from '../proc.ts';
import { atMost, figure, type Row, row } from '../rows.ts';
import { benchError, type Scenario } from '../scenario.ts';

/** In X25519 operations. Another library's may be quicker than Node's, but not by this much. */
const LEAST_COST = 0.25;

/** An outside gateway under the same load. If it forwards rather than echoes, its target is a stub in this process. */
export const peer: Scenario = async (bench) => {
  if (!bench.peer) return [];
  const { url, pid, keysUrl = url } = bench.peer;
  if (residentBytes(pid) === 0) throw benchError(`No process has the id ${pid}. Check --peer-pid.`);
  const keys = await fetch(keysUrl, { headers: { accept: MediaType.keys } }).catch(() => undefined);
  if (!keys?.ok) throw benchError(`${keysUrl} gave no key list. Name the peer's with --peer-keys-url.`);
  const key = new ClientKey(decodeKeyList(new Uint8Array(await keys.arrayBuffer()))[0] as KeyConfig);

  let forwarded = false;
  const stub = createServer((request, response) => {
    forwarded = true;
    request.resume().on('end', () => response.end(Buffer.alloc(1024)));
  });
  bench.rig.defer(() => stub.close().closeAllConnections());
  const authority = await listenOnLoopback(stub);
  const request = encodeRequest({
    method: 'POST',
    scheme: 'http',
    authority,
    path: '/',
    headers: [],
    content: new Uint8Array(930),
  });

  const ours = await deploy(bench, 'required');
  // In turn and at one load, since a shared machine's speed drifts.
  const compare = async (id: string, clients: number): Promise<Row[]> => {
    const shots: Cell[] = Array.from({ length: 1024 }, () => key.seal(request));
    const cover = new Sealer(ours.period).cover();
    const cost = await steadyCost(bench, { url, clients, shots }, { peer: pid });
    for (const { reply, open } of shots) if (reply) checkAnswer(open(reply), request);
    const measure = `outside gateway CPU per 1 KiB request, ${forwarded ? 'forwarded' : 'answered itself'}, ${clients} clients`;
    const theirs = await floorRow(`${id}.gateway`, measure, cost.micros.peer, { note: describeLoad(cost) });
    if ((theirs.value ?? 0) < LEAST_COST) {
      throw benchError(`Process ${pid} did too little work to have opened these requests. Check --peer-pid.`);
    }
    const { micros } = await steadyCost(bench, { url: ours.relayUrl, clients, shots: cover }, ours.pids);
    checkReplies(cover);
    const ratio = micros.gateway / cost.micros.peer;
    const terms = { target: atMost(1), note: `${figure(micros.gateway)} µs` };
    return [
      theirs,
      row(`${id}.ratio`, 'our gateway beside it, per cover cell through our relay', ratio, '× peer', terms),
    ];
  };
  const heavy = await withFewerIfShed(CLIENTS, (clients) => compare('peer', clients));
  return [...heavy, ...(await compare('peer.light', CLIENTS / 10))];
};

/** An echo gives the request back as it is. Anything else must be a success, since a refusal is a cheap way to answer. */
function checkAnswer(answer: Uint8Array, request: Uint8Array): void {
  const status = equalBytes(answer, request) ? 200 : decodeResponse(answer).status;
  if (status !== 200)
    throw benchError(`The peer answered ${status} inside the encryption. Let it echo, or forward to loopback.`);
}
