// The playground: one thread, and a place to write to it.

/** @import { Turnd } from '../../client/index.js' */
/** @import { Context } from '../shell.js' */
import { randomId } from '../../client/index.js'
import { composer } from '../chat/composer.js'
import { Conversation } from '../chat/conversation.js'
import { go, href } from '../route.js'
import { button, dialog, field, iconButton } from '../ui/controls.js'
import { h } from '../ui/dom.js'
import { icon } from '../ui/icons.js'

const OPENERS = /** @type {const} */ ([
  ['chat', 'Stream an answer', 'Explain durable turns in a few lines.'],
  ['tool', 'Call a tool', 'Use a tool to count these words.'],
  ['ask', 'Be asked something', 'Ask me a question before you answer.'],
])

/** @param {Turnd} api @param {Context} context */
export function playground(api, { id, signal, threadsChanged }) {
  const threadId = id ?? randomId()
  const title = h('h1', {}, id ? '' : 'New thread')
  const tools = h('div', { class: 'actions', hidden: true }, iconButton('edit', 'Rename thread', rename), iconButton('trash', 'Delete thread', remove))
  const conversation = new Conversation(api, threadId, signal, {
    onRunning: (running) => writer.setRunning(running),
    async onBranch(request) {
      await conversation.send({ ...request, model: writer.chosenModel() })
      writer.focus()
    },
    onThread(thread) {
      title.textContent = thread.title
      tools.hidden = false
      threadsChanged()
    },
  })
  const writer = composer({
    api,
    models: api.request('GET', '/api/models', { signal }).then(({ models }) => models),
    cancel: () => conversation.cancel(),
    async send(request) {
      await conversation.send(request)
      welcome.remove()
      if (!signal.aborted) history.replaceState(null, '', href('chat', threadId))
    },
  })
  const welcome = h(
    'div',
    { class: 'welcome' },
    h('h2', {}, 'Start a turn'),
    h('p', {}, 'Reload the page or drop the connection in mid-answer. The turn goes on, and you miss nothing.'),
    h(
      'div',
      { class: 'openers' },
      OPENERS.map(([name, label, prompt]) =>
        button([icon(name), h('strong', {}, label), h('span', {}, prompt)], () => writer.say(prompt), { class: null }),
      ),
    ),
  )

  function rename() {
    dialog({
      title: 'Rename thread',
      body: [field('Title', { name: 'title', value: title.textContent, required: true })],
      action: 'Rename',
      async submit(data) {
        title.textContent = (await api.updateThread(threadId, { title: `${data.get('title')}` })).title
        threadsChanged()
      },
    })
  }

  function remove() {
    dialog({
      title: 'Delete this thread?',
      body: [h('p', {}, 'Its running turn is stopped, and its messages and files are deleted for good.')],
      action: 'Delete',
      danger: true,
      async submit() {
        await api.deleteThread(threadId)
        threadsChanged()
        go('chat')
      },
    })
  }

  if (id) conversation.start()
  else conversation.element.prepend(welcome)
  return h('div', { class: 'playground' }, h('header', {}, title, tools), conversation.element, writer.element)
}
