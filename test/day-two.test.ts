import { copyFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { openLink } from '@tacet/client/link';
import { openWallet } from '@tacet/client/tokens';
import { openAccounts } from '@tacet/gateway';
import { startRelay } from '@tacet/relay';
import { parseAddress } from '@tacet/shared/directory';
import { parse } from 'csv-parse/sync';
import { expect, it, onTestFinished, vi } from 'vitest';
import { send, textOf } from './support/calls.ts';
import { makeCertificate, nameShownAt } from './support/certificates.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { startExpressAgent } from './support/express-agent.ts';
import { describeWith } from './support/needs.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort } from './support/stack.ts';

describeWith(['openssl'], 'a gateway under steady calls', () => {
  it('takes a new agent, certificate and relay secret, 500 accounts and a backup, and fails no call', async () => {
    const [first, renewed] = ['first', 'renewed'].map(makeCertificate);
    const agent = await startExpressAgent();
    onTestFinished(() => agent.close());
    const [dir, port] = [scratchDir(), await freePort()];
    const put = (name: string, text: string) => {
      writeFileSync(join(dir, name), text);
      return join(dir, name);
    };
    const [data, relayUrl] = [join(dir, 'data'), `http://127.0.0.1:${port}/ohttp`];
    const settings = {
      data,
      relayUrl,
      tick: 40,
      cellUp: 4096,
      cellDown: 4096,
      ...first.files,
      relaySecretFile: put('secrets', 'old'),
    };
    const configure = (agents: object) => put('gateway.json', JSON.stringify({ ...settings, agents }));
    const gateway = startTacet(['gateway', '--config', configure({ demo: agent.url }), '--json']);
    onTestFinished(() => void gateway.stop());
    const { url, addresses } = JSON.parse((await gateway.waitFor(/^\{"url".*/m))[0]);
    const forwarding = { port, gateway: url, ca: put('ca.pem', first.cert + renewed.cert), clientRate: 0 };
    const relay = await startRelay({ ...forwarding, gatewaySecret: 'old' });
    onTestFinished(() => relay.close());

    const tacet = async (...args: string[]) => {
      const { code, stdout, stderr } = await runTacet(args);
      expect(code, stderr).toBe(0);
      return stdout;
    };
    const hangUp = async () => {
      gateway.output.stderr = '';
      gateway.child.kill('SIGHUP');
      expect((await gateway.waitFor(/"The configuration (.*)"/))[1]).toBe('is reloaded.');
    };
    const { gatewayKey } = parseAddress(addresses.demo);
    async function customer(account: string, profile: 'cover' | 'interactive') {
      const link = await openLink({ relays: [relayUrl], gatewayKey, profile, rate: 4 });
      const wallet = await openWallet(link, { data: scratchDir(), gatewayKey, account, onWarning() {} });
      onTestFinished(() => wallet.close().then(link.destroy));
      const call = async (name: string, text: string) =>
        textOf(link.call({ ...send(text), agent: name, credential: await wallet.take(name, 'SendMessage') }));
      return { link, call };
    }

    const steady = await customer(await tacet('account', 'add', 'steady', '--data', data, '--quota', '2048'), 'cover');
    const answers: string[] = [];
    let calling = true;
    const calls = (async () => {
      while (calling) answers.push(await steady.call('demo', `steady ${answers.length}`).catch(String));
    })();
    onTestFinished(() => {
      calling = false;
    });
    const moreCalls = (before = answers.length) =>
      vi.waitFor(() => expect(answers.length).toBeGreaterThan(before + 1), { timeout: 30_000, interval: 20 });
    await moreCalls();

    configure({ demo: agent.url, second: agent.url });
    await hangUp();
    await moreCalls();

    copyFileSync(renewed.files.tlsCert, first.files.tlsCert);
    copyFileSync(renewed.files.tlsKey, first.files.tlsKey);
    await hangUp();
    expect(await nameShownAt(url)).toBe('renewed');
    await moreCalls();

    put('secrets', 'new\nold');
    await hangUp();
    relay.reload({ ...forwarding, gatewaySecret: 'new' });
    put('secrets', 'new');
    await hangUp();
    await moreCalls();

    const rows = Array.from({ length: 500 }, (_, n) => `customer ${n},4`);
    const file = put('customers.csv', `name,quota\n${rows.join('\n')}\n`);
    const imported = parse(await tacet('account', 'import', file, '--data', data), { columns: true });
    expect(new Set(imported.map(({ secret }) => secret)).size).toBe(500);
    expect(await (await customer(imported[499].secret, 'interactive')).call('second', 'newcomer')).toContain(
      'newcomer',
    );

    await tacet('backup', join(dir, 'backup'), '--data', data);
    await moreCalls();
    calling = false;
    await calls;

    expect(answers.filter((answer, n) => !answer.includes(`"steady ${n}"`))).toEqual([]);
    const ran = agent.received.filter(({ body }) => JSON.stringify(body ?? '').includes('steady'));
    expect([ran.length, (await steady.link.status()).cellsLost]).toEqual([answers.length, 0]);

    const restored = scratchDir();
    await tacet('restore', join(dir, 'backup'), '--data', restored);
    expect(await tacet('address', 'demo', '--data', restored)).toBe(`${addresses.demo}\n`);
    const accounts = await openAccounts({ data: restored });
    expect(await accounts.list().finally(accounts.close)).toHaveLength(501);
  });
});
