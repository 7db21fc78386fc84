import { join } from 'node:path';
import { exportRecords } from '@tacet/ca2a/audit';
import type { SigningKey } from '@tacet/ca2a/credentials';
import type { SignedRecord } from '@tacet/ca2a/records';
import { startSidecar } from '@tacet/client';
import type { DelegationOptions } from '@tacet/client/delegation';
import { startGateway } from '@tacet/gateway';
import { readRecords } from '@tacet/gateway/audit';
import { openState } from '@tacet/gateway/state';
import { startRelay } from '@tacet/relay';
import { writePrivate } from '@tacet/runtime/files';
import { silentLogger } from '@tacet/runtime/log';
import { formatAddress, parseAddress } from '@tacet/shared/directory';
import { startSmallAgent } from './small-agent.ts';

/** Starts the operators' servers and keeps their files. */
export class Operators {
  readonly folder: string;
  readonly #stops: (() => unknown)[] = [];

  constructor(folder: string) {
    this.folder = folder;
  }

  async save(operator: string, key: SigningKey): Promise<string> {
    const file = join(this.folder, `${operator}.pem`);
    await writePrivate(file, key.toPem());
    return file;
  }

  /** Puts an agent behind a gateway and a relay, and returns its address. */
  async host(
    operator: string,
    ca2a: { trustedRoots: string[]; allow: string[]; key: string },
    answer: Parameters<typeof startSmallAgent>[1],
  ): Promise<string> {
    const agent = await startSmallAgent(operator, answer);
    this.#stops.push(() => agent.close());
    const agents = { agent: { url: agent.url, ca2a } };
    // The relay's port is not known yet, and only addresses use it.
    const relayUrl = 'http://127.0.0.1/ohttp';
    const data = join(this.folder, operator);
    const gateway = await startGateway({ data, port: 0, agents, relayUrl, tokens: 'off' }, { logger: silentLogger });
    this.#stops.push(() => gateway.close());
    const relay = await startRelay({ port: 0, gateway: gateway.url }, { logger: silentLogger });
    this.#stops.push(() => relay.close());
    return formatAddress({ ...parseAddress(gateway.address('agent')), relay: `${relay.url}/ohttp` });
  }

  async sidecar(operator: string, address: string, delegation: DelegationOptions): Promise<string> {
    const data = join(this.folder, `${operator}-sidecar`);
    const sidecar = await startSidecar({ address, data, delegation, profile: 'interactive' });
    this.#stops.push(() => sidecar.destroy());
    return sidecar.url;
  }

  async stop(): Promise<void> {
    for (const stop of this.#stops.toReversed()) await stop();
  }

  /** What `tacet records export` prints. */
  async recordsOf(operator: string): Promise<SignedRecord[]> {
    const state = await openState({ data: join(this.folder, operator) }, silentLogger);
    try {
      const records: SignedRecord[] = [];
      for await (const record of exportRecords(readRecords(state.store))) records.push(record);
      return records;
    } finally {
      await state.close();
    }
  }
}
