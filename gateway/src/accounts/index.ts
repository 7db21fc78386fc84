/** A gateway's accounts, for the `tacet account` commands and for an operator's own billing code. */
import { type Logger, silentLogger } from '@tacet/runtime/log';
import { parseSettings } from '@tacet/runtime/settings';
import type { z } from 'zod';
import { readSchedule } from '../front/keys/schedule.ts';
import {
  type AccountSecret,
  type ImportOptions,
  importAccounts,
  type NewAccount,
} from '../front/tokens/account-import.ts';
import type { Terms } from '../front/tokens/account-record.ts';
import {
  addAccount,
  listAccounts,
  reinstateAccount,
  revokeAccount,
  rotateSecret,
  updateAccount,
} from '../front/tokens/accounts.ts';
import { type DrawnInPeriod, drawCounter } from '../front/tokens/quota.ts';
import { type GatewayState, openState, stateSchema } from '../state/index.ts';

export type { AccountSecret, DrawnInPeriod, ImportOptions, NewAccount, Terms };

const READ_AT_ONCE = 64;

export interface Account {
  readonly name: string;
  readonly scopes: readonly string[];
  /** Tokens for each scope in each key period. */
  readonly quota: number;
  /** Unix milliseconds. */
  readonly createdAt: number;
  readonly revokedAt: number | undefined;
  /** For this voucher period and the next. It says nothing of how much has been spent. */
  readonly drawn: readonly DrawnInPeriod[];
}

/** Each change holds at once on a running gateway. Secrets are returned once, and only their hashes are kept. */
export interface Accounts {
  /** Resolves to the secret. */
  add(name: string, terms?: Terms): Promise<string>;
  /** Creates all of them or none. */
  import(accounts: readonly NewAccount[], options?: ImportOptions): Promise<AccountSecret[]>;
  set(name: string, terms: Terms): Promise<void>;
  /** Resolves to a new secret, and ends the old one. */
  rotate(name: string): Promise<string>;
  revoke(name: string): Promise<void>;
  /** Lets a revoked OIDC subject draw again. */
  reinstate(name: string): Promise<void>;
  list(): Promise<Account[]>;
  close(): Promise<void>;
}

export type AccountsOptions = z.input<typeof stateSchema>;

/**
 * Opens the accounts in a gateway's store, whether or not it is running. It takes the gateway's own options too.
 *
 * @example
 * const accounts = await openAccounts({ data: './gateway-data' });
 * const secret = await accounts.add('alice', { quota: 5000 });
 * await accounts.close();
 */
export async function openAccounts(
  options: AccountsOptions,
  { logger = silentLogger }: { logger?: Logger } = {},
): Promise<Accounts> {
  return accountsOf(await openState(parseSettings(stateSchema, options), logger));
}

export function accountsOf(state: GatewayState): Accounts {
  const { store } = state;
  return {
    add: (name, terms) => addAccount(store, name, terms),
    import: (accounts, options) => importAccounts(store, accounts, options),
    set: (name, terms) => updateAccount(store, name, terms),
    rotate: (name) => rotateSecret(store, name),
    revoke: (name) => revokeAccount(store, name),
    reinstate: (name) => reinstateAccount(store, name),
    async list(): Promise<Account[]> {
      const drawnBy = drawCounter(store, (await readSchedule(state)).schedule.voucherPeriods ?? []);
      const [records, accounts] = [await listAccounts(store), [] as Account[]];
      while (records.length > 0) {
        const page = records.splice(0, READ_AT_ONCE).map(async (record) => {
          const { name, scopes, quota, createdAt, revokedAt } = record;
          return { name, scopes, quota, createdAt, revokedAt, drawn: await drawnBy(record) };
        });
        accounts.push(...(await Promise.all(page)));
      }
      return accounts;
    },
    close: () => state.close(),
  };
}
