package main

import (
	"bytes"
	"cmp"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/printer"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// This file rewrites Go source so that it holds all its mutants at once, as calls of package mutant.
// Every line keeps its number.

const mutantPackage = "github.com/ratelimit/ratelimit/internal/mutant"

var (
	comparisons = map[token.Token]string{token.LSS: "Less", token.LEQ: "AtMost", token.GTR: "More", token.GEQ: "AtLeast"}
	sums        = map[token.Token]string{token.ADD: "Plus", token.SUB: "Minus"}
	extremes    = map[string]string{"min": "Min", "max": "Max"}
	roundings   = map[string]string{"wide.MulDiv": "wide.MulDivUp", "wide.MulDivUp": "wide.MulDiv", "ceilDiv": "floorDiv", "floorDiv": "ceilDiv"}
	// These calls are never dropped. Without a lock only the race detector fails, and without a panic the compiler.
	keptCalls = []string{"Lock", "Unlock", "panic"}
)

// rewriter collects the mutants of all files. A mutant's id is its index plus 1.
type rewriter struct {
	files   *token.FileSet
	info    types.Info
	mutants []string // each as "file:line:column: change"
	edits   []edit   // of the current file
}

// edit replaces the source from start to end with text.
type edit struct {
	start, end token.Pos
	rank       int
	text       string
}

// Edits at one position are made in order of rank, and within a rank from the outermost node inwards.
const (
	closesCall = iota
	closesBlock
	opens
	replaces
)

// rewritePackage returns the new text of each file in dir that has mutants, by its path.
func (r *rewriter) rewritePackage(dir string) map[string]string {
	r.files, r.info = token.NewFileSet(), types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
	var files []*ast.File
	for name := range strings.FieldsSeq(goCommand(dir, "list", "-f", `{{join .GoFiles " "}}`)) {
		files = append(files, must(parser.ParseFile(r.files, filepath.Join(dir, name), nil, 0)))
	}
	config := types.Config{Importer: importer.ForCompiler(r.files, "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(goCommand(dir, "list", "-export", "-f", "{{.Export}}", path))
	})}
	must(config.Check(dir, r.files, files, &r.info))

	texts := map[string]string{}
	for _, file := range files {
		r.edits = nil
		ast.Inspect(file, r.visit)
		if len(r.edits) > 0 {
			r.insert(file.Name.End(), opens, fmt.Sprintf("; import %q", mutantPackage))
			source := r.files.File(file.Pos())
			texts[source.Name()] = r.applyEdits(source)
		}
	}
	return texts
}

func (r *rewriter) applyEdits(source *token.File) string {
	slices.SortStableFunc(r.edits, func(a, b edit) int { return cmp.Or(cmp.Compare(a.start, b.start), a.rank-b.rank) })
	text, copied := must(os.ReadFile(source.Name())), 0
	var out bytes.Buffer
	for _, e := range r.edits {
		out.Write(text[copied:source.Offset(e.start)])
		out.WriteString(e.text)
		copied = source.Offset(e.end)
	}
	out.Write(text[copied:])
	return out.String()
}

func (r *rewriter) visit(node ast.Node) (descend bool) {
	if e, isExpression := node.(ast.Expr); isExpression && r.isConstant(e) {
		return false // A call cannot stand in for a constant.
	}
	switch n := node.(type) {
	case *ast.BlockStmt:
		r.dropEach(n.List)
	case *ast.CaseClause:
		r.dropEach(n.Body)
		for _, e := range n.List {
			r.force(e)
		}
	case *ast.CommClause:
		r.dropEach(n.Body)
	case *ast.IfStmt:
		r.force(n.Cond)
	case *ast.ReturnStmt:
		r.negateEach(n.Results)
	case *ast.AssignStmt:
		r.negateEach(n.Rhs)
	case *ast.BinaryExpr:
		r.changeOperator(n)
	case *ast.CallExpr:
		r.swapFunction(n)
	}
	return true
}

// force makes a branch never taken, or always. That is stricter than negating its condition, which a
// test of either side would notice. The operands of && and || get mutants of their own instead of "always".
func (r *rewriter) force(condition ast.Expr) {
	if !r.is(condition, types.IsBoolean) {
		return
	}
	r.wrap(condition, "False", "%s is never true")
	if !isLogical(condition) {
		r.wrap(condition, "True", "%s is always true")
	}
}

func (r *rewriter) negateEach(values []ast.Expr) {
	for _, value := range values {
		if r.is(value, types.IsBoolean) && !isLogical(value) {
			r.wrap(value, "Not", "%s is negated")
		}
	}
}

func (r *rewriter) changeOperator(e *ast.BinaryExpr) {
	switch {
	case isLogical(e):
		neutral := map[token.Token]string{token.LAND: "True", token.LOR: "False"}[e.Op]
		for _, operand := range []ast.Expr{e.X, e.Y} {
			if inner, ok := operand.(*ast.BinaryExpr); !ok || inner.Op != e.Op {
				r.wrap(operand, neutral, "%s is left out of "+e.Op.String())
			}
		}
		return
	case comparisons[e.Op] != "":
		r.wrap(e, comparisons[e.Op], "%s is wrong for equal sides")
	case sums[e.Op] != "" && r.is(e, types.IsNumeric):
		r.wrap(e, sums[e.Op], "%s loses its last term")
	default:
		return
	}
	r.edits = append(r.edits, edit{e.OpPos, e.OpPos + token.Pos(len(e.Op.String())), replaces, ","})
}

func (r *rewriter) swapFunction(call *ast.CallExpr) {
	var text string
	switch name := types.ExprString(call.Fun); {
	case extremes[name] != "":
		text = fmt.Sprintf("mutant.%s(%d, ", extremes[name], r.add(call, "%s picks the other end"))
	case roundings[name] != "":
		text = fmt.Sprintf("mutant.Either(%d, %s, %s)(", r.add(call, "%s rounds the other way"), name, roundings[name])
	default:
		return
	}
	r.edits = append(r.edits, edit{call.Pos(), call.Lparen + 1, replaces, text})
}

func (r *rewriter) dropEach(statements []ast.Stmt) {
	for _, statement := range statements {
		switch s := statement.(type) {
		case *ast.AssignStmt:
			r.dropAssignment(s)
		case *ast.IncDecStmt:
			r.drop(s, s.X, "%s is not counted")
		case *ast.ExprStmt:
			r.dropCall(s, s.X)
		case *ast.DeferStmt:
			r.dropCall(s, s.Call)
		case *ast.GoStmt:
			r.dropCall(s, s.Call)
		}
	}
}

// dropAssignment makes a mutant for each variable that s sets, or one for all if they share a value.
func (r *rewriter) dropAssignment(s *ast.AssignStmt) {
	switch {
	case s.Tok == token.DEFINE:
	case s.Tok != token.ASSIGN || len(s.Lhs) != len(s.Rhs) || types.ExprString(s.Lhs[0]) == "_":
		r.drop(s, s.Lhs[0], "%s is not assigned")
	default:
		for i, variable := range s.Lhs {
			id := r.add(variable, "%s is not assigned")
			r.insert(s.Rhs[i].Pos(), opens, fmt.Sprintf("mutant.Assign(%d, %s)(", id, r.code(variable)))
			r.insert(s.Rhs[i].End(), closesCall, ")")
		}
	}
}

func (r *rewriter) dropCall(s ast.Stmt, e ast.Expr) {
	call, isCall := e.(*ast.CallExpr)
	if isCall && !slices.ContainsFunc(keptCalls, func(name string) bool { return strings.HasSuffix(types.ExprString(call.Fun), name) }) {
		r.drop(s, call, "%s is not called")
	}
}

func (r *rewriter) drop(s ast.Stmt, subject ast.Expr, change string) {
	r.insert(s.Pos(), opens, fmt.Sprintf("if !mutant.On(%d) { ", r.add(subject, change)))
	r.insert(s.End(), closesBlock, " }")
}

// wrap passes e through a function of package mutant.
func (r *rewriter) wrap(e ast.Expr, function, change string) {
	r.insert(e.Pos(), opens, fmt.Sprintf("mutant.%s(%d, ", function, r.add(e, change)))
	r.insert(e.End(), closesCall, ")")
}

// add lists a mutant and returns its id. The change is a format that takes the text of subject.
func (r *rewriter) add(subject ast.Expr, change string) (id int) {
	r.mutants = append(r.mutants, fmt.Sprintf("%v: "+change, r.files.Position(subject.Pos()), "`"+types.ExprString(subject)+"`"))
	return len(r.mutants)
}

func (r *rewriter) insert(at token.Pos, rank int, text string) {
	r.edits = append(r.edits, edit{at, at, rank, text})
}

// code returns the source of e. That of types.ExprString may not compile, because it shortens literals.
func (r *rewriter) code(e ast.Expr) string {
	var out strings.Builder
	must(0, printer.Fprint(&out, r.files, e))
	return out.String()
}

func (r *rewriter) isConstant(e ast.Expr) bool { return r.info.Types[e].Value != nil }

// is reports whether e is a value of a basic type with the property, and no constant.
func (r *rewriter) is(e ast.Expr, property types.BasicInfo) bool {
	if !r.info.Types[e].IsValue() || r.isConstant(e) {
		return false
	}
	basic, isBasic := r.info.TypeOf(e).Underlying().(*types.Basic)
	return isBasic && basic.Info()&property != 0
}

func isLogical(e ast.Expr) bool {
	binary, isBinary := ast.Unparen(e).(*ast.BinaryExpr)
	return isBinary && (binary.Op == token.LAND || binary.Op == token.LOR)
}
