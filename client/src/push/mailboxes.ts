import { isLoopback } from '@tacet/runtime/net';
import {
  A2A_ERRORS,
  idsInResult,
  isObject,
  type Json,
  type JsonObject,
  mailboxUrl,
  newMailbox,
  pushConfigsInResult,
  reasonOf,
  textOf,
  writeSecretOf,
} from '@tacet/shared/a2a';
import type { A2AMethod } from '@tacet/shared/call';
import { formatAddress } from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { PrivateAgent, Registration, WebhookSwap } from '../calls/agent.ts';
import type { GatewayClient } from '../calls/gateway.ts';
import type { IdOwner } from '../calls/names.ts';
import { keyPart, type Ledger, type MailboxRow } from '../ledger/index.ts';
import type { LazyLedger } from '../ledger/lazy.ts';
import type { Link } from '../link/index.ts';
import { type SessionSettings, TUNNEL_UNDER_COVER, type Warn } from '../settings.ts';
import { INBOX, type Inbox } from './inbox.ts';
import { MailboxReader, updateMailbox } from './reader.ts';
import { webhookOf } from './webhook.ts';

/** Half of the calls that a link keeps open under cover. */
const MAX_READERS = 128;
/** A blocking send is answered only at its task's end, so reading begins this long after it leaves. */
const HEAD_START_MS = 300;

const REMOTE_WEBHOOK =
  'Under cover, posting to a webhook beyond loopback would show when events arrive. ' +
  'Use a webhook on this machine, or allow that with --remote-webhooks.';

/** The internal errors after which no task can be running. */
const NOT_RUN = ['AGENT_UNREACHABLE', 'AGENT_REFUSED'];

interface MailboxesOptions extends Pick<SessionSettings, 'tunnel' | 'remoteWebhooks'> {
  readonly ledger: LazyLedger;
  readonly inbox: Inbox;
  readonly warn: Warn;
  agent(name: string, endpoint?: string): PrivateAgent;
}

/** The mailboxes that stand in for a caller's webhooks at one gateway. */
export class CallerMailboxes implements WebhookSwap {
  readonly #gateway: GatewayClient;
  readonly #options: MailboxesOptions;
  readonly #readers = new Map<string, MailboxReader>();
  /** Open mailboxes that wait for a reader to end, oldest first. */
  readonly #backlog = new Set<string>();
  /** Mailboxes whose registering call is under way. */
  readonly #expected = new Set<string>();
  #stopped = false;

  constructor(gateway: GatewayClient, options: MailboxesOptions) {
    this.#options = options;
    this.#gateway = gateway;
  }

  /** Puts a new mailbox in place of the webhook in `config`, once the ledger durably holds the way back. */
  async swap(
    { name: agent, endpoint }: PrivateAgent,
    params: JsonObject,
    config: JsonObject,
    owner: IdOwner,
    legacy: boolean,
  ): Promise<Registration> {
    const webhook = webhookOf(config);
    if (this.#wouldShow(webhook.url)) throw new TacetError('WEBHOOK_REFUSED', REMOTE_WEBHOOK);
    if (this.#readers.size >= MAX_READERS) {
      const limit = `${MAX_READERS} webhooks are already waiting on this gateway`;
      throw new TacetError('TOO_MANY_WEBHOOKS', `${limit}. Delete some, or let their tasks end.`);
    }
    const secret = newMailbox();
    config.url = mailboxUrl(writeSecretOf(secret));
    delete config.token;
    delete config.authentication;
    const key = this.#key(config.url);
    const row: MailboxRow = {
      agent,
      endpoint: endpoint?.key,
      readSecret: Buffer.from(secret).toString('base64url'),
      claim: owner.claim,
      tenant: owner.tenant,
      webhook,
      legacy,
      next: 0,
      taskId: textOf(isObject(params.message) ? params.message.taskId : params.taskId) || undefined,
      configId: textOf(config.id) || undefined,
      state: 'open',
    };
    const ledger = await this.#options.ledger.open();
    await ledger.writeDurably(() => ledger.mailboxes.put(key, row));

    this.#expected.add(key);
    this.#readerFor(ledger, key, row);
    const timer = setTimeout(() => this.#start(ledger, key), HEAD_START_MS);
    let answered = false;
    return {
      answered: async (method, result) => {
        if (answered) return;
        answered = true;
        const taskId = row.taskId ?? idsInResult(method, result).tasks[0];
        const configId = textOf(pushConfigsInResult(method, result)[0]?.id) || row.configId;
        if (taskId && configId) await this.#retire(agent, taskId, configId, key);
        await updateMailbox(ledger, key, ({ state, next }) => {
          // Another process may have looked for the mailbox before the gateway had it.
          const reopened = state === 'closed' && next === 0 ? 'open' : state;
          return { taskId, configId, state: taskId || state === 'closed' ? reopened : 'ending' };
        });
        this.#start(ledger, key);
      },
      refused: async (error) => {
        const mayRun = error.code === A2A_ERRORS.INTERNAL_ERROR.code && !NOT_RUN.includes(reasonOf(error) ?? '');
        if (!answered && !mayRun) await updateMailbox(ledger, key, () => ({ state: 'ending' }));
      },
      settled: async () => {
        clearTimeout(timer);
        this.#expected.delete(key);
        // After a stop the ledger may be closed, and the next run reads the mailbox.
        if (!answered && !this.#stopped) {
          await updateMailbox(ledger, key, ({ next }) => (next === 0 ? { doubtedAt: Date.now() } : {}));
        }
        this.#start(ledger, key);
      },
    };
  }

  /** Puts the caller's webhooks back into a result, and notes which of them the agent has deleted. */
  async swapBack(agent: string, method: A2AMethod, params: JsonObject, result: Json): Promise<void> {
    if (method === 'DeleteTaskPushNotificationConfig')
      await this.#retire(agent, textOf(params.taskId), textOf(params.id));
    for (const config of pushConfigsInResult(method, result)) {
      const ledger = await this.#options.ledger.open();
      const key = this.#key(textOf(config.url));
      const row = ledger.mailboxes.get(key);
      if (!row) continue;
      Object.assign(config, row.webhook);
      if (!row.configId) await updateMailbox(ledger, key, () => ({ configId: textOf(config.id) }));
    }
  }

  /** Reads every mailbox that an earlier run left open. */
  async resume(): Promise<void> {
    if (this.#options.tunnel && this.#gateway.link.profile === 'cover') {
      throw new TacetError('CONFIG_ERROR', `${TUNNEL_UNDER_COVER} This gateway requires cover, so drop --tunnel.`);
    }
    if (!this.#options.ledger.exists) return;
    const ledger = await this.#options.ledger.open();
    for (const [key, row] of ledger.mailboxes.entries(keyPart(this.#gateway.key))) {
      if (row.state !== 'closed' && !this.#readers.has(key)) this.#backlog.add(key);
    }
    this.#readBacklog(ledger);
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    await Promise.all([...this.#readers.values()].map((reader) => reader.stop()));
  }

  /** Nothing where the events have nowhere to go just now. They wait in the mailbox. */
  #readerFor(
    ledger: Ledger,
    key: string,
    { agent, endpoint, webhook: { url } }: MailboxRow,
  ): MailboxReader | undefined {
    const { inbox, warn, tunnel } = this.#options;
    if (this.#stopped || (url === INBOX && !inbox.wanted)) return undefined;
    if (this.#wouldShow(url)) {
      warn(`The events of a webhook from an earlier run are held back. ${REMOTE_WEBHOOK}`);
      return undefined;
    }
    if (this.#readers.size >= MAX_READERS && !this.#readers.has(key)) {
      this.#backlog.add(key);
      return undefined;
    }
    const link = (): Link => this.#gateway.link;
    const address = async (): Promise<string> =>
      formatAddress({ relay: (await link().status()).relay, gatewayKey: this.#gateway.key, agent, endpoint });
    const source = { link, tunnel, isExpected: () => this.#expected.has(key) };
    const route = { agent: this.#options.agent(agent, endpoint), address, inbox, ledger, warn };
    const reader = this.#readers.get(key) ?? new MailboxReader(key, source, route);
    this.#readers.set(key, reader);
    return reader;
  }

  #wouldShow(url: string): boolean {
    const { link } = this.#gateway;
    return (
      url !== INBOX && link.profile === 'cover' && !this.#options.remoteWebhooks && !isLoopback(new URL(url).hostname)
    );
  }

  #readBacklog(ledger: Ledger): void {
    for (const key of this.#backlog) {
      if (this.#stopped || this.#readers.size >= MAX_READERS) return;
      this.#backlog.delete(key);
      const row = ledger.mailboxes.get(key);
      if (row && row.state !== 'closed' && this.#readerFor(ledger, key, row)) this.#start(ledger, key);
    }
  }

  #start(ledger: Ledger, key: string): void {
    void this.#readers
      .get(key)
      ?.start()
      .then(() => this.#readers.delete(key) && this.#readBacklog(ledger))
      .catch((error) => this.#options.warn(`Some mailboxes are not being read. ${messageOf(error)}`));
  }

  /** Lets the mailbox of a deleted or replaced webhook run dry. */
  async #retire(agent: string, taskId: string, configId: string, except?: string): Promise<void> {
    const ledger = await this.#options.ledger.open();
    for (const key of [...this.#readers.keys()]) {
      const row = ledger.mailboxes.get(key);
      if (key === except || row?.agent !== agent || row.taskId !== taskId || row.configId !== configId) continue;
      await updateMailbox(ledger, key, () => ({ state: 'ending' }));
    }
  }

  #key(url: string): string {
    return keyPart(this.#gateway.key) + keyPart(url);
  }
}
