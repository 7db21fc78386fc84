import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { encodeRequest } from '@tacet/shared/bhttp';
import { MediaType } from '@tacet/shared/http';
import { ClientKey, decodeKeyList, type KeyConfig } from '@tacet/shared/ohttp';
import type { Cell } from '../cells.ts';
import { describeLoad, steadyCost } from '../measure.ts';
import { residentBytes } from '../proc.ts';
import { benchError } from '../rig.ts';
import { figure, row } from '../rows.ts';
import type { Scenario } from '../scenario.ts';
import { CLIENTS } from './cover.ts';

/** An outside gateway under the same load. If it forwards rather than echoes, its target is a stub in this process. */
export const peer: Scenario = async (bench) => {
  if (!bench.peer) return [];
  const { url, pid, keysUrl = url } = bench.peer;
  if (residentBytes(pid) === 0) throw benchError(`No process has the id ${pid}. Check --peer-pid.`);
  const keys = await fetch(keysUrl, { headers: { accept: MediaType.keys } }).catch(() => undefined);
  if (!keys?.ok) throw benchError(`${keysUrl} gave no key list. Name the peer's with --peer-keys-url.`);
  const key = new ClientKey(decodeKeyList(new Uint8Array(await keys.arrayBuffer()))[0] as KeyConfig);

  const stub = createServer((request, response) => request.resume().on('end', () => response.end(Buffer.alloc(1024))));
  await once(stub.listen(0, '127.0.0.1'), 'listening');
  bench.rig.onClose(() => stub.close().closeAllConnections());
  const authority = `127.0.0.1:${(stub.address() as AddressInfo).port}`;
  const request = encodeRequest({
    method: 'POST',
    scheme: 'http',
    authority,
    path: '/',
    headers: [],
    content: new Uint8Array(930),
  });
  const shots: Cell[] = Array.from({ length: 1024 }, () => key.seal(request));

  const cost = await steadyCost(bench, { url, clients: CLIENTS, shots }, { peer: pid });
  for (const { reply, open } of shots) if (reply) open(reply);
  return [
    row('peer.gateway', 'outside gateway CPU per 1 KiB request', cost.micros.peer / bench.floorMicros, '× X25519', {
      note: `${figure(cost.micros.peer)} µs at ${describeLoad(cost)}`,
    }),
  ];
};
