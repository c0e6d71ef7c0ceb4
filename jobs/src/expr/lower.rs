//! From the parser's tree to ours: names are bound, types checked, and all else refused.

use cel::common::ast::{
    self, CallExpr, ComprehensionExpr, EntryExpr, IdedExpr, LiteralValue, SelectExpr, operators,
};
use regex::RegexBuilder;

use super::function::{Function, LABEL};
use super::node::{Node, Op};
use super::{Binding, CONSTANTS, Expr, Scope, Type, Value};
use crate::document::suggest;
use crate::limits::MAX_EXPRESSION_DEPTH;

/// Bounds the memory and time that compiling a `matches` pattern takes.
const MAX_PATTERN_BYTES: usize = 256 << 10;

type Lowered<S> = Result<Expr<<S as Scope>::Slot>, String>;

pub(super) fn lower<S: Scope>(tree: &IdedExpr, scope: &S) -> Lowered<S> {
    Lowering { scope, depth: 0, in_comprehension: false, locals: None }.lower(tree)
}

struct Lowering<'a, S> {
    scope: &'a S,
    depth: usize,
    in_comprehension: bool,
    /// The names of a comprehension's item and result, inside its body.
    locals: Option<[&'a str; 2]>,
}

impl<'a, S: Scope> Lowering<'a, S> {
    fn lower(&mut self, tree: &'a IdedExpr) -> Lowered<S> {
        if self.depth == MAX_EXPRESSION_DEPTH {
            return Err(format!("an expression nests at most {MAX_EXPRESSION_DEPTH} deep"));
        }
        self.depth += 1;
        let lowered = match &tree.expr {
            ast::Expr::Literal(value) => literal(value).map(Expr::literal),
            ast::Expr::Ident(name) => self
                .name(name, None)
                .map(Ok)
                .or_else(|| self.scope.expand(name))
                .unwrap_or_else(|| Err(self.unknown(name))),
            ast::Expr::Select(select) => self.select(select),
            ast::Expr::Call(call) => self.call(call),
            ast::Expr::List(list) => Ok(apply(Op::List, self.all(&list.elements)?, Type::List)),
            ast::Expr::Map(map) => {
                let entries = map.entries.iter().filter_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => Some([&entry.key, &entry.value]),
                    EntryExpr::StructField(_) => None,
                });
                Ok(apply(Op::Map, self.all(entries.flatten())?, Type::Map))
            }
            ast::Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            ast::Expr::Struct(_) | ast::Expr::Unspecified => {
                Err("expressions have no messages or structs".into())
            }
        };
        self.depth -= 1;
        lowered
    }

    fn all(
        &mut self,
        trees: impl IntoIterator<Item = &'a IdedExpr>,
    ) -> Result<Vec<Expr<S::Slot>>, String> {
        trees.into_iter().map(|tree| self.lower(tree)).collect()
    }

    fn name(&self, name: &str, field: Option<&str>) -> Option<Expr<S::Slot>> {
        if let Some(position) = self.locals.iter().flatten().position(|local| *local == name) {
            return field
                .is_none()
                .then_some(Expr { node: Node::Local(position), kind: Type::Any });
        }
        match self.scope.look_up(name, field) {
            Some(Binding::Constant(value)) => Some(Expr::literal(value)),
            Some(Binding::Slot(slot, kind)) => Some(Expr { node: Node::Slot(slot), kind }),
            None => {
                let known = CONSTANTS.iter().find(|(known, _)| *known == name && field.is_none());
                known.map(|(_, value)| Expr::literal((*value).into()))
            }
        }
    }

    fn unknown(&self, name: &str) -> String {
        let mut names = self.scope.names();
        let owner = format!("{name}.");
        if let Some(example) = names.iter().find(|known| known.starts_with(&owner)) {
            return format!("`{name}` needs a field, as in `{example}`");
        }
        names.extend(CONSTANTS.map(|(name, _)| name.to_owned()));
        format!("unknown name `{name}`{}", suggest(name, names.iter().map(String::as_str)))
    }

    fn select(&mut self, select: &'a SelectExpr) -> Lowered<S> {
        if let ast::Expr::Ident(name) = &select.operand.expr {
            match self.name(name, Some(&select.field)) {
                Some(_) if select.test => return Ok(Expr::literal(Value::Bool(true))),
                Some(found) => return Ok(found),
                None if self.name(name, None).is_some_and(|it| it.kind.may_be(Type::Map)) => {}
                None => return Err(self.unknown(&format!("{name}.{}", select.field))),
            }
        }
        let map = self.lower(&select.operand)?;
        let key = Expr::literal(select.field.as_str().into());
        match map.kind {
            Type::Map | Type::Labels | Type::Any if select.test => {
                self.function(operators::IN, vec![key, map])
            }
            Type::Map | Type::Labels | Type::Any => self.function(operators::INDEX, vec![map, key]),
            other => Err(format!("{other} has no field `{}`", select.field)),
        }
    }

    fn call(&mut self, call: &'a CallExpr) -> Lowered<S> {
        let target = call.target.as_deref();
        if let ("at", Some(IdedExpr { expr: ast::Expr::Ident(name), .. })) =
            (call.func_name.as_str(), target)
        {
            let buffer = self.scope.readable(name)?;
            let [index] = call.args.as_slice() else {
                return Err("`at` takes one index, counted over all of a buffer's elements".into());
            };
            let index = self.lower(index)?.expect(&[Type::Number])?;
            return Ok(apply(Op::Element(buffer), vec![index], Type::Any));
        }
        let mut operands = self.all(target.into_iter().chain(&call.args))?;
        match call.func_name.as_str() {
            name @ (operators::LOGICAL_AND | operators::LOGICAL_OR) => {
                operands
                    .iter()
                    .try_for_each(|operand| condition(name.trim_matches('_'), operand))?;
                Ok(apply(Op::Logic(name == operators::LOGICAL_OR), operands, Type::Bool))
            }
            operators::CONDITIONAL => {
                condition("?", &operands[0])?;
                let kind = operands[1].kind.or(operands[2].kind);
                Ok(apply(Op::Choose, operands, kind))
            }
            operators::NOT_STRICTLY_FALSE => Ok(operands.remove(0)),
            "matches" => self.scope.admit_costly_call().and_then(|()| matches(operands)),
            name @ ("min" | "max") if operands.len() > 2 => {
                self.function(name, vec![apply(Op::List, operands, Type::List)])
            }
            name => self.function(name, operands),
        }
    }

    fn function(&self, mut name: &str, operands: Vec<Expr<S::Slot>>) -> Lowered<S> {
        match (name, operands.as_slice()) {
            (operators::INDEX, [map, _]) if map.kind == Type::Labels => name = LABEL,
            (operators::EQUALS | operators::NOT_EQUALS, [left, right]) => {
                if !left.kind.may_be(right.kind) {
                    return Err(format!("{} never equals {}", left.kind, right.kind));
                }
                self.check_choice(left, right)?;
                self.check_choice(right, left)?;
            }
            (operators::IN, [item, list]) => self.check_choice(item, list)?,
            _ => {}
        }
        let function = Function::named(name).ok_or_else(|| {
            let names = Function::names().chain(["matches"]);
            format!("unknown function `{name}`{}", suggest(name, names))
        })?;
        let kind = function.check(&operands.iter().map(|it| it.kind).collect::<Vec<_>>())?;
        Ok(apply(Op::Call(function), operands, kind))
    }

    /// Catches `backend == 'CUDA'`, which would just never hold.
    fn check_choice(&self, slot: &Expr<S::Slot>, other: &Expr<S::Slot>) -> Result<(), String> {
        let (Node::Slot(slot), Some(other)) = (&slot.node, other.constant()) else { return Ok(()) };
        let choices = self.scope.choices(*slot);
        let given =
            if let Value::List(items) = other { items } else { std::slice::from_ref(other) };
        let mut texts = given.iter().map(ToString::to_string);
        if self.scope.is_lower_case(*slot)
            && let Some(odd) = texts.find(|text| text.contains(char::is_uppercase))
        {
            let lower = odd.to_lowercase();
            return Err(format!("'{odd}' would never match; write it in lower case: '{lower}'"));
        }
        let possible =
            |value: &&Value| choices.iter().any(|choice| value.equals(&(*choice).into()));
        match given.iter().find(|value| !choices.is_empty() && !possible(value)) {
            Some(odd) => Err(format!("'{odd}' is not one of '{}'", choices.join("', '"))),
            None => Ok(()),
        }
    }

    fn comprehension(&mut self, tree: &'a ComprehensionExpr) -> Lowered<S> {
        // Without nesting, an expression's cost is bounded by its length.
        if std::mem::replace(&mut self.in_comprehension, true) {
            return Err("`all`, `exists`, `exists_one`, `filter` and `map` do not nest".into());
        }
        self.scope.admit_costly_call()?;
        let mut parts = self.all([&tree.iter_range, &tree.accu_init])?;
        if !matches!(parts[0].kind, Type::List | Type::Map | Type::Labels | Type::Any) {
            return Err(format!("{} has no items to go through", parts[0].kind));
        }
        self.locals = Some([&tree.iter_var, &tree.accu_var]);
        parts.extend(self.all([&tree.loop_cond, &tree.loop_step, &tree.result])?);
        (self.locals, self.in_comprehension) = (None, false);
        let kind = if parts[4].kind == Type::Any { parts[1].kind } else { parts[4].kind };
        Ok(apply(Op::Comprehension, parts, kind))
    }
}

fn apply<S: Copy>(op: Op, operands: Vec<Expr<S>>, kind: Type) -> Expr<S> {
    let node = Node::apply(op, operands.into_iter().map(|operand| operand.node).collect());
    Expr { kind: node.constant().map_or(kind, Value::kind), node }
}

fn literal(value: &LiteralValue) -> Result<Value, String> {
    match value {
        LiteralValue::Boolean(flag) => Ok(Value::Bool(**flag)),
        LiteralValue::Int(int) => Ok(Value::Int((**int).into())),
        LiteralValue::UInt(int) => Ok((**int).into()),
        LiteralValue::Double(float) => Ok(Value::Float(**float)),
        LiteralValue::String(text) => Ok(text.inner().into()),
        LiteralValue::Bytes(_) => Err("expressions have no bytes".into()),
        LiteralValue::Null => {
            Err("nothing is null: an unknown fact reads as false, 0 or ''".into())
        }
    }
}

fn condition<S>(operator: &str, operand: &Expr<S>) -> Result<(), String> {
    match operand.kind.may_be(Type::Bool) {
        true => Ok(()),
        false => Err(format!("`{operator}` needs a boolean, not {}", operand.kind)),
    }
}

fn matches<S: Copy>(mut operands: Vec<Expr<S>>) -> Result<Expr<S>, String> {
    let pattern = match operands.as_slice() {
        [text, pattern] if text.kind.may_be(Type::Text) => pattern.constant(),
        _ => None,
    };
    let Some(Value::Text(pattern)) = pattern else {
        return Err("`matches` takes text and a fixed pattern, as in `name.matches('^A1')`".into());
    };
    let pattern = RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build();
    let pattern = pattern.map_err(|error| format!("bad pattern: {error}"))?;
    operands.truncate(1);
    Ok(apply(Op::Matches(Box::new(pattern)), operands, Type::Bool))
}
