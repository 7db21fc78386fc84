import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { demoCard } from '@tacet/loadtest/agent';
import { expect, it, onTestFinished } from 'vitest';
import { makeCertificate } from './support/certificates.ts';
import { runTacet } from './support/cli.ts';
import { describeWith } from './support/needs.ts';
import { scratchDir } from './support/scratch.ts';
import { startStack } from './support/stack.ts';

describeWith(['openssl'], "the system's authorities", () => {
  it("are trusted by a lane's thread, a relay and a gateway, unless `ca` names others", async () => {
    const [own, other] = ['own', 'other'].map(makeCertificate);
    const agent = createServer({ cert: own.cert, key: own.key }, (_, response) =>
      response.end(JSON.stringify(demoCard(agentUrl, ['jsonrpc-1.0']))),
    );
    await once(agent.listen(0, '127.0.0.1'), 'listening');
    const agentUrl = `https://127.0.0.1:${(agent.address() as AddressInfo).port}`;
    const stack = await startStack({ gateway: own.files, relay: { ...own.files, ca: own.files.tlsCert } });
    onTestFinished(() => stack.close().then(() => void agent.close().closeAllConnections()));
    const check = async (settings: object, env: Record<string, string>) => {
      const file = join(scratchDir(), 'settings.json');
      writeFileSync(file, JSON.stringify(settings));
      const { stdout, stderr } = await runTacet(['check', '--config', file], env);
      return stdout + stderr;
    };
    const system = { SSL_CERT_FILE: own.files.tlsCert };
    const outputs = await Promise.all([
      check({ address: stack.address }, system),
      check({ gateway: stack.gateway.url }, { SSL_CERT_DIR: own.dir }),
      check(
        { relayUrl: stack.relayUrl, agents: { named: { url: agentUrl, ca: other.files.tlsCert }, demo: agentUrl } },
        system,
      ),
    ]);
    expect(outputs.map((output) => output.match(/.*SELF_SIGNED.*/g) ?? [])).toEqual([
      [],
      [],
      [expect.stringContaining('named')],
    ]);
    // The stand-in agent serves only its card, so the check gets as far as a call.
    expect(outputs.join('')).toMatch(
      /came through the relay.*serves its keys.*agent demo +Calls in.*serves a directory/s,
    );
  });
});
