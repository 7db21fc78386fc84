import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { openAccounts } from '@tacet/gateway';
import { silentLogger } from '@tacet/runtime/log';
import { parse } from 'csv-parse/sync';
import { stringify } from 'csv-stringify/sync';
import fc from 'fast-check';
import { describe, expect, it, onTestFinished } from 'vitest';
import { readAccountFile } from '../../cli/src/run/account-csv.ts';
import { runTacet, startTacet } from '../../test/support/cli.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { authenticate } from '../src/front/tokens/accounts.ts';
import { openState } from '../src/state/index.ts';
import { collect } from './fixtures/store-support.ts';

async function gateway() {
  const data = scratchDir();
  const [accounts, state] = [await openAccounts({ data }), await openState({ data }, silentLogger)];
  onTestFinished(() => accounts.close().then(state.close));
  const standing = (secret: string) =>
    authenticate(state.store, Buffer.from(secret)).then(
      ({ name }) => name,
      ({ code }) => code,
    );
  const names = async () => (await accounts.list()).map(({ name }) => name);
  return { data, accounts, store: state.store, standing, names };
}

const csv = join(scratchDir(), 'customers.csv');
function saved(text: string | Buffer) {
  writeFileSync(csv, text);
  return csv;
}

describe('an import', () => {
  it('makes no account before its secrets are saved, so a crash at any point leaves none', async () => {
    const { accounts, standing, names } = await gateway();
    const revoked = await accounts.add('bob');
    await accounts.revoke('bob');
    const rows = [{ name: 'alice', quota: 5 }, { name: 'bob' }];
    const [first, second] = await new Promise<any[]>((save) => {
      void accounts.import(rows, { save: (secrets) => new Promise(() => save(secrets)) });
    });
    const standings = await Promise.all([first.secret, second.secret, revoked].map(standing));
    expect([await names(), standings]).toEqual([['bob'], ['ACCOUNT_UNKNOWN', 'ACCOUNT_UNKNOWN', 'ACCOUNT_REVOKED']]);
    const again = await accounts.import(rows);
    expect(await Promise.all(again.map(({ secret }) => standing(secret)))).toEqual(['alice', 'bob']);
    expect(await accounts.list()).toMatchObject([{ quota: 5 }, { quota: 1_000_000, revokedAt: undefined }]);
  });

  it('leaves nothing if its secrets cannot be saved, or a name is taken meanwhile', async () => {
    const { accounts, store, standing, names } = await gateway();
    const rows = [{ name: 'alice' }, { name: 'bob' }];
    await expect(accounts.import(rows, { save: () => Promise.reject(new Error('full')) })).rejects.toThrow('full');
    expect((await collect(store.entries('accounts'))).map(({ value }) => String(value))).toEqual(['undone']);
    let rival = '';
    const save = async () => (rival = await accounts.add('bob'));
    await expect(accounts.import(rows, { save })).rejects.toThrow('Nothing was imported');
    expect([await names(), await standing(rival)]).toEqual([['bob'], 'bob']);
  });

  it('prints secrets that work, in a file that a spreadsheet takes for text', async () => {
    const { data, accounts, standing } = await gateway();
    const file = saved('Name;Quota;E-mail\r\n=1+1;;a@b\r\n"Müller; @x";20;\r\n');
    const { code, stdout, stderr } = await runTacet(['account', 'import', file, '--data', data, '--quota', '7']);
    expect([code, stderr]).toEqual([0, expect.stringContaining('Left out: e-mail')]);
    expect(stdout).toMatch(/^name,secret\n'=1\+1,tacet_.*\n"Müller; @x",tacet_.*\n$/);
    const secrets = parse(stdout, { columns: true }).map(({ secret }: any) => standing(secret));
    expect(await Promise.all(secrets)).toEqual(['=1+1', 'Müller; @x']);
    expect((await accounts.list()).map(({ quota }) => quota)).toEqual([7, 20]);
  });

  it('imports nothing for a reader that has gone', async () => {
    const { data, names } = await gateway();
    const { child, exited } = startTacet(['account', 'import', saved('name\nalice\n'), '--data', data]);
    child.stdout.destroy();
    expect(await exited).toMatchObject({ code: 1, stderr: expect.stringContaining('Cannot print the secrets') });
    expect(await names()).toEqual([]);
  });

  it.each([
    ['name\nalice\n\nbob\nalice', /^Row 5 .*"alice" is there twice\. Row 2 /],
    ['Customers\nname\nalice\ntaken', /^Row 4 .*"taken" exists/],
    ['name,scope\nalice,all\nbob,Billing', /^Row 3 .*no scope's name/],
    ['name,quota\nalice,1\n,2', /^Row 3 .*no name/],
    ['name\nSmith, John', /^Row 2 .*more values/],
    ['name\nalice\n"bob', /^Row 3 .*not valid CSV/],
    ['name\n4.91512E+12', /^Row 2 .*as text/],
    ['name\noidc:alice', /^Row 2 .*OIDC/],
    ['name,quota\nalice,1.500', /^Row 2 .*"1.500"/],
    ['name;quota\nalice;1,500', /^Row 2 .*"1,500"/],
    ['name,quota\nalice,1.2E+06', /^Row 2 .*whole number/],
    ['name,quota,Quota\nalice,1,2', /^Row 1 .*twice/],
    ['name,Quota (calls)\nalice,1', /^Row 1 .*Call it "quota"/],
    ['name,Token scope\nalice,a', /^Row 1 .*Call it "scopes"/],
    ['alice\nbob', /^Row 1 .*lacks name/],
    ['name,quota\nalice,1\nbob,2\nTotal,3', /^Row 4 .*a total/],
    ['name\n', /no accounts/],
  ])('refuses all of %j', async (text, message) => {
    const { accounts, names } = await gateway();
    await accounts.add('taken');
    const run = async () => {
      const file = readAccountFile(saved(text));
      await accounts.import(file.accounts, file);
    };
    await expect(run()).rejects.toThrow(message);
    expect(await names()).toEqual(['taken']);
  });

  it.each([
    ['\uFEFFsep=;\r\nOur customers;;\r\n;;\r\n NAME ;Scopes;Quota;\r\n Zoë\u00a0;a, b;5.000;\r\n;;\r\n'],
    ['quota,name,scope\r"5,000",Zoë,a b\r'],
    ['name\tscopes\tquota\nZoë\ta;b\t5\u202f000,00'],
    ['```csv\nname,scopes,quota\nZoë,a|b,5000.0\n```'],
  ])('reads %j', (text) => {
    expect(readAccountFile(saved(text)).accounts).toEqual([{ name: 'Zoë', scopes: ['a', 'b'], quota: 5000 }]);
  });

  it('reads back any name that a spreadsheet writes', () => {
    const name = fc
      .string({ unit: fc.constantFrom(...'a ,;|"\'=é#'), minLength: 1 })
      .filter((text) => text === text.trim());
    const rows = fc.array(fc.record({ name, quota: fc.nat() }), { minLength: 1, maxLength: 5 });
    fc.assert(
      fc.property(rows, fc.constantFrom(',', ';', '\t'), (accounts, delimiter) => {
        expect(readAccountFile(saved(stringify(accounts, { header: true, delimiter }))).accounts).toEqual(accounts);
      }),
    );
  });
});

it('a secret that nobody reads fails its command', async () => {
  const { child, exited } = startTacet(['account', 'add', 'alice', '--data', (await gateway()).data]);
  child.stdout.destroy();
  expect(await exited).toMatchObject({ code: 1, stderr: expect.stringContaining('tacet account rotate') });
});

it('a rotation ends the old secret at once, and revives no revoked account', async () => {
  const { accounts, standing } = await gateway();
  const secrets = [await accounts.add('alice'), await accounts.rotate('alice'), await accounts.rotate('alice')];
  expect(await Promise.all(secrets.map(standing))).toEqual(['ACCOUNT_UNKNOWN', 'ACCOUNT_UNKNOWN', 'alice']);
  await accounts.revoke('alice');
  await expect(accounts.rotate('alice')).rejects.toThrow('revoked');
  await expect(accounts.reinstate('alice')).rejects.toThrow('no OIDC subject');
  await expect(accounts.rotate('bob')).rejects.toMatchObject({ code: 'ACCOUNT_NOT_FOUND' });
});
